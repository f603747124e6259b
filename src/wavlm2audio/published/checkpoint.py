"""Reads the checkpoint of WavLM2Audio's authors into a module."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wavlm2audio.encoders.base import Encoder
from wavlm2audio.encoders.wav2vec import EncoderShape
from wavlm2audio.errors import InputError
from wavlm2audio.model.config import AdapterConfig, HifiGanConfig, ModelConfig
from wavlm2audio.model.fusion import Statistics
from wavlm2audio.published.module import PublishedModule
from wavlm2audio.storage import encoders, hub
from wavlm2audio.storage.formats import reading
from wavlm2audio.storage.tensors import fold_weight_norm, read_tensors

REPOSITORY = "hi-paris/wavlm-vocoder-french"
FILE = "checkpoint_step180000_infer.pt"
_RENAMES = {
    r"^layer_weights$": "fusion.logits",
    r"^adapter\.input_proj\.": "adapter.projection.",
    r"^adapter\.conv_blocks\.(\d+)\.conv\.": r"adapter.blocks.\1.",
}


def is_named_by(model: str | Path) -> bool:
    return model == "published" or Path(model).suffix.lower() in (".pt", ".pth")


def load(model: str | Path) -> PublishedModule:
    path = Path(model)
    if model == "published":
        path = hub.fetch(REPOSITORY, [FILE], revision=None, remedy="pass that file as --model")
    with reading(path, "the published checkpoint"):
        tensors = _state(read_tensors(path), path)
        shape = EncoderShape()
        states = shape.num_hidden_layers + 1
        layers = range(states - len(tensors["layer_weights"]), states)
        encoder = encoders.build_encoder(shape, layers, tensors)
        return _module(tensors, encoder)


def _state(saved: Any, path: Path) -> dict[str, Tensor]:
    for key in ("generator_state_dict", "model_state_dict"):
        if isinstance(saved, dict) and key in saved:
            return {name.removeprefix("module."): t for name, t in saved[key].items()}
    raise InputError(
        f"{path} is not a checkpoint of the published system: it has no generator_state_dict "
        "or model_state_dict. For a run of your own, give its folder."
    )


def _module(saved: dict[str, Tensor], encoder: Encoder) -> PublishedModule:
    own = {name: tensor for name, tensor in saved.items() if not name.startswith("wavlm.")}
    tensors = {}
    for theirs, tensor in fold_weight_norm(own).items():
        name = theirs
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor.float()

    def kernels(pattern: str) -> tuple[int, ...]:
        count = sum(bool(re.fullmatch(pattern.format(r"\d+"), name)) for name in tensors)
        return tuple(tensors[pattern.format(index)].shape[-1] for index in range(count))

    upsampling, adapter = kernels("generator.ups.{}.weight"), kernels("adapter.blocks.{}.weight")
    blocks = kernels("generator.resblocks.{}.convs1.0.weight")
    channels, width, _ = tensors["generator.conv_pre.weight"].shape
    config = ModelConfig(
        encoder=encoders.describe(encoder, "microsoft/wavlm-base-plus"),
        adapter=AdapterConfig(
            kind="residual",
            width=width,
            kernel=tensors["adapter.blocks.0.weight"].shape[-1],
            dilations=(1,) * len(adapter),
        ),
        generator=HifiGanConfig(
            channels=channels,
            rates=tuple(kernel // 2 for kernel in upsampling),
            kernels=upsampling,
            block_kernels=blocks[: len(blocks) // len(upsampling)],
            last_slope=0.1,
        ),
        stretched=True,
    )
    with torch.device("meta"):
        module = PublishedModule(config)
    unknown = Statistics(encoder.width).state_dict(prefix="statistics.")
    module.load_state_dict(unknown | tensors, assign=True)
    module.encoder = encoder
    return module.eval()
