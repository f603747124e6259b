"""The fast generator: convolutional blocks near the frame rate, then an inverse STFT.

Low layers keep the waveform's phase below about 1 kHz. The trunk recovers that band as a rough
waveform, whose harmonics then guide the magnitudes, and whose phase starts Griffin-Lim.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.nn import stft
from wavlm2audio.nn.blocks import small, stack
from wavlm2audio.nn.layers import Linear, linear
from wavlm2audio.nn.regression import whitener
from wavlm2audio.nn.sharpen import sharpen

LOW_BINS = 40
COMPRESSION = 0.3
# The distance between chunks, so that two of them start from the same phase where they overlap.
NOISE_FRAMES = 468


class Prediction(NamedTuple):
    log_magnitude: Tensor  # (batch, steps, bins), of audio whose RMS is 1.
    low_band: Tensor  # (batch, steps, LOW_BINS, 2), with its magnitude raised to COMPRESSION.


@cache
def _noise() -> np.ndarray:
    """Starts the phase wherever none is predicted. This generator's stream never changes."""
    random = np.random.RandomState(0)
    return (0.02 * random.standard_normal((2 * NOISE_FRAMES, stft.BINS, 2))).astype(np.float32)


def _full_band(low_band: Tensor) -> Tensor:
    return functional.pad(low_band, (0, 0, 0, stft.BINS - LOW_BINS))


class SpectralGenerator(nn.Module):
    mean: Tensor
    whitener: Tensor

    def __init__(
        self,
        inputs: int,
        *,
        widths: Sequence[int],
        blocks: Sequence[int],
        head_blocks: int,
        iterations: int,
        sharpening: float,
        level: float,
    ) -> None:
        """Each width after the first doubles the rate, from 50 steps a second."""
        super().__init__()
        self.iterations, self.sharpening, self.level = iterations, sharpening, level
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("whitener", torch.zeros(inputs, inputs))
        self.entry = Linear(inputs, widths[0])
        self.stages = nn.ModuleList(map(stack, widths, blocks))
        self.splits = nn.ModuleList(Linear(a, 2 * b) for a, b in pairwise(widths))
        self.norm = nn.LayerNorm(widths[-1])
        self.head_width = widths[-1] * 2 ** len(widths) // 4
        self.low_band = small(Linear(self.head_width, 2 * LOW_BINS))
        self.harmonics = Linear(2 * LOW_BINS, self.head_width)
        self.head = stack(self.head_width, head_blocks)
        self.magnitude = small(Linear(self.head_width, stft.BINS))

    @torch.no_grad()
    def standardise(self, frames: Tensor, strength: float) -> None:
        self.mean.copy_(frames.mean(0))
        self.whitener.copy_(whitener(frames, strength=strength, floor=0.01))

    def predict(self, features: Tensor) -> Prediction:
        batch = features.shape[0]
        x = self.stages[0](self.entry(linear(features - self.mean, self.whitener)).float())
        for index, split in enumerate(self.splits, 1):
            x = self.stages[index](split(x).float().reshape(batch, 2 * x.shape[1], -1))
        x = self.norm(x).reshape(batch, -1, self.head_width)
        low_band = self.low_band(x).float().unflatten(-1, (LOW_BINS, 2))
        x = self.head(x + self.harmonics(_harmonics(low_band.detach())))
        return Prediction(self.magnitude(x).float().clamp(max=7), low_band)

    def synthesise(self, prediction: Prediction, iterations: int) -> Tensor:
        log_magnitude, low_band = prediction
        noise = torch.from_numpy(_noise()).to(low_band.device)
        steps = torch.arange(low_band.shape[1], device=low_band.device) % len(noise)
        with torch.autocast(low_band.device.type, enabled=False):
            start = _full_band(low_band) + noise[steps]
            return stft.griffin_lim(log_magnitude.exp(), start, iterations) * self.level

    def forward(self, features: Tensor) -> Tensor:
        """(batch, frames, inputs) to (batch, 320 frames)."""
        log_magnitude, low_band = self.predict(features)
        sharp = Prediction(sharpen(log_magnitude, self.sharpening), low_band)
        return self.synthesise(sharp, self.iterations)


def _harmonics(low_band: Tensor) -> Tensor:
    """The rough waveform's spectrum, and its rectified copy's, which fills in missing harmonics."""
    with torch.autocast(low_band.device.type, enabled=False):
        strength = (stft.power(low_band) + 1e-6).sqrt()
        rough = stft.synthesise(_full_band(stft.scaled(low_band, strength)))
        rectified = stft.power(stft.analyse(rough.abs())[:, :, :LOW_BINS])
        return torch.cat([strength, (rectified + 1e-8) ** (COMPRESSION / 2)], -1)
