"""A model on disk: a folder with config.json and model.safetensors."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import ValidationError
from safetensors.torch import save as serialise

from wavlm2audio import hub
from wavlm2audio.config import ModelConfig, Settings
from wavlm2audio.decoder import Decoder
from wavlm2audio.encoders import fold_weight_norm, read_tensors, reading_weights
from wavlm2audio.errors import InputError
from wavlm2audio.files import atomic, write_text

BUNDLED = Path(__file__).with_name("models")
CONFIG, WEIGHTS = "config.json", "model.safetensors"
_REMEDY = "pass its folder as --model"

Config = TypeVar("Config", bound=Settings)
Module = TypeVar("Module", bound=torch.nn.Module)


def bundled_names(config_name: str = CONFIG) -> list[str]:
    return sorted(path.parent.name for path in BUNDLED.glob(f"*/{config_name}"))


def save_weights(module: torch.nn.Module, folder: Path, *, half: bool) -> None:
    tensors = {
        name: (tensor.half() if half else tensor).cpu().contiguous()
        for name, tensor in fold_weight_norm(module.state_dict()).items()
    }
    with atomic(folder / WEIGHTS, durable=True) as scratch:
        scratch.write_bytes(serialise(tensors))


def load_weights(module: torch.nn.Module, path: Path) -> None:
    """Fills a module that may have been built on the meta device."""
    with reading_weights(path):
        # Copied out of the file, which a training run may replace.
        tensors = {name: t.to(torch.float32, copy=True) for name, t in read_tensors(path).items()}
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
        module.load_state_dict(tensors, assign=True)


def save(module: torch.nn.Module, config: Settings, path: Path, *, half: bool) -> None:
    """Writes the config to `path`, and the weights beside it."""
    save_weights(module, path.parent, half=half)
    write_text(path, config.model_dump_json(indent=2) + "\n")


def save_decoder(decoder: Decoder, folder: Path, *, half: bool = False) -> None:
    save(decoder, decoder.config, folder / CONFIG, half=half)


def locate(model: str | Path, config_name: str = CONFIG) -> str:
    """The folder or hub id of a bundled model's name, a model or run folder, or a hub id."""
    bundled = bundled_names(config_name)
    if isinstance(model, str) and model in bundled:
        return str(BUNDLED / model)
    if Path(model, "model", config_name).is_file():
        return str(Path(model, "model"))
    if Path(model).is_dir() or (str(model).count("/") == 1 and not Path(model).parent.exists()):
        return str(model)
    others = ["published", "a .pt file"] if config_name == CONFIG else []
    raise InputError(
        f"There is no model {str(model)!r}. Give a model's folder, a hub id "
        f"or one of: {', '.join(bundled + others)}."
    )


def load(
    build: Callable[[Config], Module], kind: type[Config], model: str | Path, config_name: str
) -> Module:
    source = locate(model, config_name)
    path = hub.fetch(source, [config_name], revision=None, remedy=_REMEDY)
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > kind.model_fields["format"].default:
            raise InputError(f"{model} has format {fields['format']}. Upgrade wavlm2audio.")
        config = kind.model_validate(fields)
    except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path} does not describe a wavlm2audio model ({reason}).") from error
    with torch.device("meta"):
        module = build(config)
    load_weights(module, hub.fetch(source, [WEIGHTS], revision=None, remedy=_REMEDY))
    return module.eval()


def load_decoder(model: str | Path) -> Decoder:
    return load(Decoder, ModelConfig, model, CONFIG)
