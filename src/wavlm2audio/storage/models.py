"""A model on disk: a folder with a JSON configuration and model.safetensors."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import torch
from safetensors.torch import save as serialise
from torch import Tensor

from wavlm2audio.errors import InputError
from wavlm2audio.settings import Settings
from wavlm2audio.storage import hub
from wavlm2audio.storage.formats import check_version, reading
from wavlm2audio.storage.tensors import fold_weight_norm, read_tensors
from wavlm2audio.storage.writing import atomic, write_text

BUNDLED = Path(__file__).parent.with_name("models")
CONFIG, WEIGHTS = "config.json", "model.safetensors"

Config = TypeVar("Config", bound=Settings)
Module = TypeVar("Module", bound=torch.nn.Module)


def bundled_names(config_name: str = CONFIG) -> list[str]:
    return sorted(path.parent.name for path in BUNDLED.glob(f"*/{config_name}"))


def _own_tensors(module: torch.nn.Module) -> dict[str, Tensor]:
    tensors = fold_weight_norm(module.state_dict()).items()
    return {name: t.cpu().contiguous() for name, t in tensors if not name.startswith("encoder.")}


def fingerprint(module: torch.nn.Module, config: Settings) -> str:
    digest = hashlib.sha256(config.model_dump_json().encode())
    for tensor in _own_tensors(module).values():
        digest.update(tensor.float().numpy().data)
    return digest.hexdigest()[:16]


def save(module: torch.nn.Module, config: Settings, path: Path, *, half: bool = False) -> None:
    """Writes the config to `path`, and the weights beside it, without any encoder's."""
    tensors = {name: t.half() if half else t for name, t in _own_tensors(module).items()}
    with atomic(path.with_name(WEIGHTS), durable=True) as scratch:
        scratch.write_bytes(serialise(tensors))
    write_text(path, config.model_dump_json(indent=2) + "\n")


def is_model(folder: Path) -> bool:
    """One of transformers has files of the same names."""
    with suppress(OSError, ValueError, TypeError):
        return {"format", "generator"} <= set(json.loads((folder / CONFIG).read_bytes()))
    return False


def locate(model: str | Path, *config_names: str) -> str:
    """The folder or hub id of a bundled model's name, a model or run folder, or a hub id."""
    bundled = [name for config in config_names for name in bundled_names(config)]
    if isinstance(model, str) and model in bundled:
        return str(BUNDLED / model)
    if any(Path(model, "model", config).is_file() for config in config_names):
        return str(Path(model, "model"))
    if Path(model).is_dir() or (str(model).count("/") == 1 and not Path(model).parent.exists()):
        return str(model)
    others = ["published", "a .pt file"] if CONFIG in config_names else []
    raise InputError(
        f"There is no model {str(model)!r}. Give a model's folder, a hub id "
        f"or one of: {', '.join(bundled + others)}."
    )


def config_name(model: str | Path, other: str) -> str:
    """Which of the two kinds of configuration a model has."""
    source, remedy = locate(model, other, CONFIG), "pass its folder as --model"
    return hub.fetch(source, [other, CONFIG], revision=None, remedy=remedy).name


def load(
    build: Callable[[Config], Module], kind: type[Config], model: str | Path, config_name: str
) -> Module:
    source, remedy = locate(model, config_name), "pass its folder as --model"
    path = hub.fetch(source, [config_name], revision=None, remedy=remedy)
    with reading(path, "a wavlm2audio model"), torch.device("meta"):
        fields = json.loads(path.read_bytes())
        check_version(path, fields["format"], kind.model_fields["format"].default)
        module = build(kind.model_validate(fields))
    path = hub.fetch(source, [WEIGHTS], revision=path.parent.name, remedy=remedy)
    with reading(path, "this model's weights"):
        # Copied out of the file, which a training run may replace.
        tensors = {name: t.to(torch.float32, copy=True) for name, t in read_tensors(path).items()}
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
        module.load_state_dict(tensors, assign=True)
    return module.eval()
