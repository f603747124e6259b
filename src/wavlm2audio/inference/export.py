"""Writes a module as ONNX graphs that take any length."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from wavlm2audio.errors import InputError
from wavlm2audio.model.module import NO_PITCH, VocoderModule
from wavlm2audio.storage.writing import atomic

log = logging.getLogger(__name__)


class _Graph(nn.Module):
    def __init__(self, module: VocoderModule) -> None:
        super().__init__()
        self.module = module


class _Encode(_Graph):
    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        return self.module.encode(audio)[0], self.module.loudness(audio)


class _Decode(_Graph):
    def forward(self, features: Tensor, loudness: Tensor | None, pitch: Tensor | None) -> Tensor:
        return self.module.decode(features, loudness=loudness, pitch=pitch)


def export_onnx(module: VocoderModule, folder: Path, *, with_pitch: bool = False) -> None:
    """Writes decoder.onnx and, if it can be traced, encoder.onnx, in float32."""
    config, frames = module.config, 77
    if with_pitch and not module.generator.takes_pitch:
        raise InputError(NO_PITCH)
    given = {
        "features": torch.zeros(
            1, frames, config.width, dtype=torch.int64 if config.units else None
        ),
        "loudness": None if module.holds_level else torch.ones(1),
        "pitch": torch.zeros(1, 2 * module.retimer.length(frames)) if with_pitch else None,
    }
    graphs: dict[str, tuple[_Graph, dict[str, Tensor | None], list[str]]] = {
        "decoder": (_Decode(module), given, ["audio"])
    }
    if module.encoder and module.encoder.exportable:
        audio: dict[str, Tensor | None] = {"audio": torch.ones(1, 24_321)}
        graphs["encoder"] = _Encode(module), audio, ["features", "loudness"]
    elif module.encoder:
        log.info("Only the decoder is exported, because transformers runs this encoder.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    for name, (graph, inputs, outputs) in graphs.items():
        with (
            atomic(folder / f"{name}.onnx") as scratch,
            warnings.catch_warnings(action="ignore"),
            torch.no_grad(),
        ):
            program = torch.onnx.export(
                graph.eval(),
                tuple(inputs.values()),
                input_names=[name for name, x in inputs.items() if x is not None],
                output_names=outputs,
                dynamic_shapes=[
                    {1: torch.export.Dim.DYNAMIC} if x is not None and x.ndim > 1 else None
                    for x in inputs.values()
                ],
                verbose=False,
            )
            assert program is not None
            for node in program.model.graph.all_nodes():
                node.metadata_props.clear()  # Stack traces, with the paths of the user's machine.
            scratch.write_bytes(program.model_proto.SerializeToString())
