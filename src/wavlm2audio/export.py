"""Writes a model as two ONNX graphs that take any length."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio import files, loudness
from wavlm2audio.nn.encoder import HOP
from wavlm2audio.vocoder import Vocoder


class _Encode(nn.Module):
    """(1, samples) at 16 kHz to (1, frames, width) and a loudness, as one chunk."""

    def __init__(self, vocoder: Vocoder) -> None:
        super().__init__()
        self.encoder, self.fusion = vocoder.load_encoder(), vocoder.decoder.fusion

    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        centred = audio - audio.mean()
        level = centred.square().mean(1).sqrt().clamp(min=loudness.SILENCE)
        frames = (audio.shape[1] + HOP - 1) // HOP
        padded = functional.pad(
            centred * (loudness.QUIET / level).clamp(min=1), (0, frames * HOP - audio.shape[1])
        )
        return self.fusion(self.encoder(padded, aligned=True)), level


class _Decode(nn.Module):
    def __init__(self, vocoder: Vocoder) -> None:
        super().__init__()
        self.decoder = vocoder.decoder

    def forward(self, features: Tensor, level: Tensor) -> Tensor:
        audio: Tensor = self.decoder(features) * (level / loudness.REFERENCE)
        return audio / audio.abs().max().clamp(min=1)


def export_onnx(vocoder: Vocoder, folder: Path) -> None:
    """Writes encoder.onnx and decoder.onnx, in float32."""
    features = torch.zeros(1, 77, vocoder.config.encoder.width)
    graphs = {
        "encoder": (_Encode(vocoder), {"audio": torch.randn(1, 24_321)}, ["features", "loudness"]),
        "decoder": (_Decode(vocoder), {"features": features, "loudness": torch.ones(1)}, ["audio"]),
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    for name, (module, inputs, outputs) in graphs.items():
        with (
            files.atomic(folder / f"{name}.onnx") as scratch,
            warnings.catch_warnings(action="ignore"),
            torch.no_grad(),
        ):
            program = torch.onnx.export(
                module.eval(),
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
