"""Spectrograms and mel filters, shared by the losses and the measures."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

RATE = 16_000


def power_spectrogram(audio: Tensor, size: int, hop: int) -> Tensor:
    """(..., samples) to (..., frames, bins): Hann windows, centred, with zeros past the ends."""
    frames = functional.pad(audio.float(), (size // 2, size // 2)).unfold(-1, size, hop)
    spectrum = torch.fft.rfft(frames * torch.hann_window(size, device=audio.device))
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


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
