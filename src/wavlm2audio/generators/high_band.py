"""Predicts the band above 8 kHz from speech at 16 kHz. There, speech is noise under an envelope.

Levels are natural logarithms of power in each hertz, every 10 ms.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from wavlm2audio.dsp import spectrum, stft
from wavlm2audio.dsp.mel import mel_filters
from wavlm2audio.dsp.waveform import RATE, STEP, Samples
from wavlm2audio.nn.blocks import SMALL, Stack
from wavlm2audio.nn.history import History
from wavlm2audio.nn.layers import Linear, Norm

FULL_RATE = 48_000
FULL_STEP = FULL_RATE // 100
BANDS = 38  # Of 40 mel bands. Decoders and resamplers differ too much in the last two.
# The first mends the dip that resampling leaves. Above the last, the training speech has holes.
EDGES_HZ = np.array([7500, 8000, 10_000, 12_000, 14_000])
_TOP = slice(-2, None)  # The mel bands from about 5.5 to 6.9 kHz.
# Against those, so that speech that stops short of them gains nothing.
_MOST, _RANGE = 2.5, 12
_NOISE_STEPS = 250


def _densities(audio: Tensor, rate: int, edge: int) -> Tensor:
    size, hop = spectrum.SIZE * rate // RATE, rate // 100
    power: Tensor = stft.stft(audio, size, hop, edge * rate // RATE).abs().square()
    return power / (3 * size / 8 * rate / 2)


def low_levels(audio: Tensor, edge: int = (spectrum.SIZE - STEP) // 2) -> Tensor:
    """(batch, samples) at 16 kHz, padded by `edge`, to (batch, steps, BANDS)."""
    filters = mel_filters(spectrum.SIZE, BANDS + 2, audio.device)[:, :BANDS]
    return (_densities(audio, RATE, edge) @ (filters / filters.sum(0)) + 1e-22).log()


def high_levels(audio: Tensor) -> Tensor:
    """(batch, samples) at FULL_RATE to the levels between EDGES_HZ."""
    densities = _densities(audio, FULL_RATE, (spectrum.SIZE - STEP) // 2)
    bands = densities.tensor_split((EDGES_HZ * spectrum.SIZE // RATE).tolist(), -1)[1:-1]
    return (torch.stack([band.mean(-1) for band in bands], -1) + 1e-22).log()


def top_level(low: Tensor) -> Tensor:
    return low[..., _TOP].mean(-1, keepdim=True)


@cache
def noises() -> Samples:
    """(steps, bands, FULL_STEP): one noise of density 1, in bands that fade into each other."""
    length = _NOISE_STEPS * FULL_STEP
    white = np.fft.rfft(np.random.RandomState(0).standard_normal(length).astype(np.float32))
    hertz = np.fft.rfftfreq(length, 1 / FULL_RATE)
    centres = (EDGES_HZ[1:] + EDGES_HZ[:-1]) / 2
    ends = np.interp(hertz, [7450, 7650, 14_000, 16_000, 20_000], [0, 1, 1, 0.4, 0])
    shapes = np.stack([np.interp(hertz, centres, row) * ends for row in np.eye(len(centres))])
    bands = np.fft.irfft(white * shapes.astype(np.float32)) * (FULL_RATE / 2) ** 0.5
    return np.ascontiguousarray(bands.reshape(len(centres), -1, FULL_STEP).swapaxes(0, 1), "f4")


class HighBand(nn.Module):
    """It reads no later step, and its output follows the input's gain exactly."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.entry, self.blocks = Linear(BANDS + 1, width), Stack(width, blocks, ahead=0)
        self.norm, self.exit = Norm(width), Linear(width, len(EDGES_HZ) - 1, gain=SMALL)

    def forward(self, low: Tensor, history: History | None = None) -> Tensor:
        history, level = History() if history is None else history, low.mean(-1, keepdim=True)
        rise = ((level - history.delayed(self, level, 2)) / 3).tanh()
        x = self.blocks(self.entry(torch.cat([(low - level) / 3, rise], -1)), None, history)
        drop: Tensor = _RANGE * (self.exit(self.norm(x)).float() - 0.7).sigmoid()
        return top_level(low) + _MOST - drop
