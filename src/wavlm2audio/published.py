"""Reads the checkpoint of WavLM2Audio's authors into our encoder and decoder."""

import re
from pathlib import Path
from typing import Any

from torch import Tensor

from wavlm2audio import encoders, hub
from wavlm2audio.config import AdapterConfig, HifiGanConfig, ModelConfig
from wavlm2audio.decoder import Decoder
from wavlm2audio.errors import InputError
from wavlm2audio.nn.encoder import Encoder, EncoderShape

REPOSITORY = "hi-paris/wavlm-vocoder-french"
FILE = "checkpoint_step180000_infer.pt"
_RENAMES = {
    r"^layer_weights$": "fusion.logits",
    r"^adapter\.input_proj\.": "adapter.projection.",
    r"^adapter\.conv_blocks\.(\d+)\.conv\.": r"adapter.blocks.\1.",
}


def names_checkpoint(model: str | Path) -> bool:
    return model == "published" or Path(model).suffix.lower() in (".pt", ".pth")


def load(model: str | Path) -> tuple[Encoder, Decoder]:
    path = Path(model)
    if model == "published":
        path = hub.fetch(REPOSITORY, [FILE], revision=None, remedy="pass that file as --model")
    with encoders.reading_weights(path):
        tensors = _state(encoders.read_tensors(path), path)
        shape = EncoderShape()
        states = shape.num_hidden_layers + 1
        layers = range(states - len(tensors["layer_weights"]), states)
        encoder = encoders.build_encoder(shape, layers, tensors)
        return encoder, _decoder(tensors, encoder)


def _state(saved: Any, path: Path) -> dict[str, Tensor]:
    for key in ("generator_state_dict", "model_state_dict"):
        if isinstance(saved, dict) and key in saved:
            return {name.removeprefix("module."): t for name, t in saved[key].items()}
    raise InputError(
        f"{path} is not a checkpoint of the published system: it has no generator_state_dict "
        "or model_state_dict. For a run of your own, give its folder."
    )


def _decoder(saved: dict[str, Tensor], encoder: Encoder) -> Decoder:
    own = {name: tensor for name, tensor in saved.items() if not name.startswith("wavlm.")}
    tensors = {}
    for theirs, tensor in encoders.fold_weight_norm(own).items():
        name = theirs
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor

    def kernels(pattern: str) -> tuple[int, ...]:
        count = sum(bool(re.fullmatch(pattern.format(r"\d+"), name)) for name in tensors)
        return tuple(tensors[pattern.format(index)].shape[-1] for index in range(count))

    upsampling, adapter = kernels("generator.ups.{}.weight"), kernels("adapter.blocks.{}.weight")
    blocks = kernels("generator.resblocks.{}.convs1.0.weight")
    channels, width, _ = tensors["generator.conv_pre.weight"].shape
    decoder = Decoder(
        ModelConfig(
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
    )
    decoder.load_state_dict(decoder.statistics.state_dict(prefix="statistics.") | tensors)
    return decoder.eval()
