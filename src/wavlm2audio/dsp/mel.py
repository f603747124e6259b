"""Mel filters, shared by the losses and the measures."""

import math
from functools import cache

import torch
from torch import Tensor

from wavlm2audio.dsp.stft import power_spectrogram
from wavlm2audio.dsp.waveform import RATE


@cache
def mel_filters(size: int, bands: int, device: torch.device) -> Tensor:
    """(bins, bands) triangles of equal area on Slaney's scale, which is linear up to 1 kHz."""
    growth = math.log(6.4) / 27
    mels = torch.linspace(0, 15 + math.log(RATE / 2000) / growth, bands + 2, dtype=torch.float64)
    edges = torch.where(mels < 15, mels * 200 / 3, 1000 * torch.exp((mels - 15) * growth))
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = torch.linspace(0, RATE / 2, size // 2 + 1, dtype=torch.float64)[:, None]
    triangles = torch.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre))
    return (triangles.clamp(min=0) * 2 / (high - low)).float().to(device)


def log_mel(audio: Tensor) -> Tensor:
    """The paper's: 80 bands of magnitude, FFT 1024 and hop 256, floored at 1e-5."""
    magnitude = (power_spectrogram(audio, 1024, 256) + 1e-14).sqrt()
    return (magnitude @ mel_filters(1024, 80, audio.device)).clamp(min=1e-5).log()


def raised(x: Tensor, exponent: float) -> Tensor:
    return (x.log() * exponent).exp()  # Several times faster than pow, backwards too.


def band_error(made: Tensor, wanted: Tensor, bands: int) -> Tensor:
    """L1 between compressed mel powers, from power spectrograms of audio whose RMS is 1."""
    size = 2 * (made.shape[-1] - 1)
    filters = mel_filters(size, bands, made.device)
    filters = filters / filters.sum(0) / (3 * size / 8)
    return (
        (raised(made @ filters + 1e-7, 0.15) - raised(wanted @ filters + 1e-7, 0.15)).abs().mean()
    )
