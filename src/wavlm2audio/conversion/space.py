"""The mel space: 128 directions of the low layers, those that best predict a log-mel spectrum.

Principal components would go to the waveform's phase, which averaging frames destroys. These
keep the envelope, and a longer or shorter vocal tract is a linear map between them.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp import spectrum
from wavlm2audio.dsp.mel import mel_filters
from wavlm2audio.dsp.waveform import RATE, STEP

BANDS = 64
SIZE = 2 * BANDS  # A frame is two steps.


def log_mel_frames(audio: Tensor) -> Tensor:
    """(batch, samples) to the (batch, frames, SIZE) that the space's axes are fitted to."""
    bands = spectrum.power(spectrum.analyse(audio, STEP)) @ mel_filters(
        spectrum.SIZE, BANDS, audio.device
    )
    return (bands + 1e-7).log().reshape(len(audio), -1, SIZE) / 3


def vowel_decibels(spectra: Tensor) -> Tensor:
    """(frames, SIZE) to each step's level from about 200 Hz to 2 kHz."""
    return (3 * spectra.reshape(-1, BANDS)[:, 4:36]).logsumexp(-1) * (10 / math.log(10))


def on_bands(mel: Tensor, matrix: Tensor) -> Tensor:
    """Applies one (BANDS, BANDS) map to each step."""
    return (torch.unflatten(mel, -1, (2, BANDS)) @ matrix.to(mel)).flatten(-2)


@cache
def warp(factor: float) -> Tensor:
    """The map that multiplies every frequency by `factor`."""
    filters = mel_filters(spectrum.SIZE, BANDS, torch.device("cpu"))
    centres = torch.linspace(0, RATE / 2, spectrum.BINS) @ functional.normalize(filters, p=1, dim=0)
    rows = [np.interp(centres.numpy() / factor, centres.numpy(), row) for row in np.eye(BANDS)]
    return torch.tensor(np.array(rows), dtype=torch.float32)


@cache
def cosine_basis(count: int) -> Tensor:
    """(BANDS, count): the smoothest cosines, which hold the phoneme and little of the voice."""
    angles = (torch.arange(BANDS)[:, None] + 0.5) * torch.arange(count) * torch.pi / BANDS
    return functional.normalize(angles.cos(), dim=0)
