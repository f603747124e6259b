"""A pulse train at a given pitch, which has every harmonic in phase."""

import math

import torch
from torch import Tensor

from wavlm2audio.dsp import spectrum
from wavlm2audio.dsp.padding import masked


def turns(period: Tensor) -> Tensor:
    """From each sample's period, in samples, to the number of periods so far."""
    return period.to(torch.float32 if period.is_mps else torch.float64).reciprocal().cumsum(-1)


def unit_spectrum(source: Tensor, hop: int) -> Tensor:
    return spectrum.analyse(source, hop) / math.sqrt(spectrum.WINDOW_POWER)


def pulses(period: Tensor, phase: Tensor, hop: int, lengths: Tensor | None = None) -> Tensor:
    """The (batch, steps, bins, 2) spectrum, with a mean power of 1. `phase` is in turns."""
    angle = math.pi * ((phase - phase.round()).to(period.dtype) * period).abs() + 1e-6
    return unit_spectrum(masked((angle.sin() / angle - 1 / period) * period.sqrt(), lengths), hop)
