"""Pitch by CREPE (Kim et al., 2018), with torchcrepe's weights, and the three scores from it.

The network runs here because torchcrepe dithers its answers and imports torchaudio.
"""

from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp.viterbi import best_path
from wavlm2audio.dsp.waveform import Samples
from wavlm2audio.evaluation.perceptual import UnscorableError
from wavlm2audio.inference.tuning import tune
from wavlm2audio.nn.layers import Conv
from wavlm2audio.storage.tensors import read_tensors

Size = Literal["tiny", "full"]

HOP = 160
_WINDOW = 1024
_BATCH = 16
_CENTS = 1997.3794084376191 + 20 * np.arange(360)
_SPEECH = slice(39, 299)  # 50 to 1,000 Hz.
_VOICED = 0.5
_MIN_VOICED_FRAMES = 5


class Crepe(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        path = metadata.distribution("torchcrepe").locate_file(f"torchcrepe/assets/{size}.pth")
        self.saved = read_tensors(Path(str(path)))
        self.convs = nn.ModuleList()
        for number in range(1, 7):
            weight = self.saved[f"conv{number}.weight"][..., 0]
            if number == 1:  # A stride of 4 over one channel is a stride of 1 over four.
                weight = weight.reshape(len(weight), -1, 4).mT
            conv = Conv(weight.shape[1], len(weight), weight.shape[2], same=False)
            conv.load_state_dict({"weight": weight, "bias": self.saved[f"conv{number}.bias"]})
            self.convs.append(conv)
        self.eval()

    @torch.no_grad()
    def forward(self, frames: Tensor) -> Tensor:
        """(frames, 1024) samples to the salience of 360 pitches."""
        frames = frames - frames.mean(1, keepdim=True)
        frames = frames / frames.std(1, keepdim=True).clamp(min=1e-10)
        x = functional.pad(frames, (254, 254)).unflatten(1, (-1, 4))
        for number, conv in enumerate(self.convs, 1):
            x = conv(x if number == 1 else functional.pad(x, (0, 0, 31, 32))).relu_()
            norm = {
                key: self.saved[f"conv{number}_BN.{key}"]
                for key in ("weight", "bias", "running_mean", "running_var")
            }
            gain = norm["weight"] / (norm["running_var"] + 1e-3).sqrt()
            x = torch.addcmul(norm["bias"] - norm["running_mean"] * gain, x, gain)
            x = torch.maximum(x[:, ::2], x[:, 1::2])
        return functional.linear(
            x.flatten(1), self.saved["classifier.weight"], self.saved["classifier.bias"]
        ).sigmoid()


@cache
def _network(size: Size) -> Crepe:
    return tune(Crepe(size))


@dataclass(frozen=True)
class Pitch:
    hertz: NDArray[np.float64]  # Every 10 ms.
    voiced: NDArray[np.bool_]


def track(samples: Samples, size: Size = "tiny") -> Pitch:
    frames = sliding_window_view(np.pad(samples, _WINDOW // 2), _WINDOW)[::HOP]
    batches = [slice(start, start + 1000) for start in range(0, len(frames), 1000)]
    power = np.concatenate([frames[batch].var(1) for batch in batches])
    # CREPE normalises each frame, and would find a pitch in the faintest hum.
    audible = power > max(1e-5 * power.max(), 1e-14)
    salience = np.zeros((len(frames), len(_CENTS)), np.float32)
    places = np.flatnonzero(audible)
    for start in range(0, len(places), _BATCH):
        batch = places[start : start + _BATCH]
        full = np.resize(batch, _BATCH)  # One shape, so that its kernels are compiled once.
        salience[batch] = _network(size)(torch.from_numpy(frames[full]))[: len(batch)]
    # Against octave errors.
    bins = _SPEECH.start + best_path(np.log(salience[:, _SPEECH] + 1e-3), step=0.1, leap=8)
    near = bins[:, None] + np.arange(-4, 5)
    weights = np.take_along_axis(salience, near, 1).astype(np.float64) + 1e-12
    cents = (weights * _CENTS[near]).sum(1) / weights.sum(1)
    return Pitch(10 * 2 ** (cents / 1200), weights[:, 4] > _VOICED)


def _both_voiced(reference: Pitch, estimate: Pitch) -> NDArray[np.float64]:
    shared = reference.voiced & estimate.voiced
    if shared.sum() < _MIN_VOICED_FRAMES:
        raise UnscorableError(f"under {_MIN_VOICED_FRAMES} frames are voiced in both")
    return np.stack([reference.hertz[shared], estimate.hertz[shared]])


def f0_rmse(reference: Pitch, estimate: Pitch) -> float:
    return float(np.sqrt(np.mean(np.diff(_both_voiced(reference, estimate), axis=0) ** 2)))


def f0_correlation(reference: Pitch, estimate: Pitch) -> float:
    curves = _both_voiced(reference, estimate)
    if not curves.std(1).all():
        raise UnscorableError("the pitch is constant")
    return float(np.asarray(np.corrcoef(curves))[0, 1])


def voicing_f1(reference: Pitch, estimate: Pitch) -> float:
    if not (voiced := reference.voiced.sum() + estimate.voiced.sum()):
        raise UnscorableError("no frame is voiced")
    return float(2 * (reference.voiced & estimate.voiced).sum() / voiced)
