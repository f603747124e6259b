"""Writes a module as two ONNX graphs that take any length."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from wavlm2audio.model.module import VocoderModule
from wavlm2audio.storage.writing import atomic


class _Graph(nn.Module):
    def __init__(self, module: VocoderModule) -> None:
        super().__init__()
        self.module = module


class _Encode(_Graph):
    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        return self.module.encode(audio)[0], self.module.loudness(audio)


class _Decode(_Graph):
    def forward(self, features: Tensor, loudness: Tensor) -> Tensor:
        return self.module.decode(features, loudness=loudness)


def export_onnx(module: VocoderModule, folder: Path) -> None:
    """Writes encoder.onnx and decoder.onnx, in float32."""
    features = torch.zeros(1, 77, module.config.encoder.width)
    graphs = {
        "encoder": (_Encode(module), {"audio": torch.ones(1, 24_321)}, ["features", "loudness"]),
        "decoder": (_Decode(module), {"features": features, "loudness": torch.ones(1)}, ["audio"]),
    }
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
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=[
                    {1: torch.export.Dim.DYNAMIC} if x.ndim > 1 else None for x in inputs.values()
                ],
                verbose=False,
            )
            assert program is not None
            for node in program.model.graph.all_nodes():
                node.metadata_props.clear()  # Stack traces, with the paths of the user's machine.
            scratch.write_bytes(program.model_proto.SerializeToString())
