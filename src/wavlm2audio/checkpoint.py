"""A model on disk: a folder with config.json and model.safetensors."""

import json
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import save

from wavlm2audio import hub
from wavlm2audio.config import MODEL_FORMAT, ModelConfig
from wavlm2audio.decoder import Decoder
from wavlm2audio.encoders import fold_weight_norm, read_tensors, reading_weights
from wavlm2audio.errors import InputError
from wavlm2audio.files import atomic, write_text

BUNDLED = Path(__file__).with_name("models")
CONFIG, WEIGHTS = "config.json", "model.safetensors"
_REMEDY = "pass its folder as --model"


def bundled_names() -> list[str]:
    return sorted(path.parent.name for path in BUNDLED.glob(f"*/{CONFIG}"))


def save_weights(module: torch.nn.Module, folder: Path, *, half: bool) -> None:
    tensors = {
        name: (tensor.half() if half else tensor).cpu().contiguous()
        for name, tensor in fold_weight_norm(module.state_dict()).items()
    }
    with atomic(folder / WEIGHTS, durable=True) as scratch:
        scratch.write_bytes(save(tensors))


def load_weights(module: torch.nn.Module, path: Path) -> None:
    """Fills a module that may have been built on the meta device."""
    with reading_weights(path):
        # Copied out of the file, which a training run may replace.
        tensors = {name: t.to(torch.float32, copy=True) for name, t in read_tensors(path).items()}
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
        module.load_state_dict(tensors, assign=True)


def save_decoder(decoder: Decoder, folder: Path, *, half: bool = False) -> None:
    save_weights(decoder, folder, half=half)
    write_text(folder / CONFIG, decoder.config.model_dump_json(indent=2) + "\n")


def locate(model: str | Path) -> str:
    """The folder or hub id of a bundled model's name, a model or run folder, or a hub id."""
    if isinstance(model, str) and model in bundled_names():
        return str(BUNDLED / model)
    if Path(model, "model", CONFIG).is_file():
        return str(Path(model, "model"))
    if Path(model).is_dir() or (str(model).count("/") == 1 and not Path(model).parent.exists()):
        return str(model)
    raise InputError(
        f"There is no model {str(model)!r}. Give a model's folder, a hub id, a .pt file "
        f"or one of: {', '.join([*bundled_names(), 'published'])}."
    )


def load_decoder(model: str | Path) -> Decoder:
    source = locate(model)
    path = hub.fetch(source, [CONFIG], revision=None, remedy=_REMEDY)
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > MODEL_FORMAT:
            raise InputError(f"{model} has format {fields['format']}. Upgrade wavlm2audio.")
        config = ModelConfig.model_validate(fields)
    except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path} does not describe a wavlm2audio model ({reason}).") from error
    with torch.device("meta"):
        decoder = Decoder(config)
    load_weights(decoder, hub.fetch(source, [WEIGHTS], revision=None, remedy=_REMEDY))
    return decoder.eval()
