"""Pitch by autocorrelation (Boersma, 1993). The trackers that score a model are far slower.

A contour is (batch, steps, 2), every 10 ms: octaves above LOWEST, then voicing from 0 to 1.
"""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from wavlm2audio.dsp import dynamics, loudness, stft
from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.viterbi import best_path
from wavlm2audio.dsp.waveform import RATE, STEP

LOWEST = 55.0
PER_OCTAVE = 48
BINS = 164  # Up to 580 Hz.

_WINDOW, _SIZE, _BINS = 720, 1024, 128  # Up to 2 kHz.
_TONES = 8
EMBEDDING = 2 * _TONES + 1
_VOICED = 0.25
_OCTAVE_COST = 0.04
_HUM_BINS = 10  # Up to 150 Hz.


def hertz(octaves: Tensor) -> Tensor:
    return LOWEST * torch.exp2(octaves)


def as_hertz(contour: Tensor) -> Tensor:
    """0 where unvoiced."""
    return hertz(contour[..., 0]) * (contour[..., 1] > _VOICED)


def embedded(contour: Tensor) -> Tensor:
    """Each step of a contour as sines, cosines and its voicing, for a network to read."""
    octaves, voicing = contour[..., :1], contour[..., 1:]
    angles = octaves * torch.arange(1, _TONES + 1, device=contour.device)
    return torch.cat([voicing * angles.sin(), voicing * angles.cos(), 4 * voicing - 2], -1)


@cache
def _kernels() -> Tensor:
    """The map from a spectrum to its correlation at each pitch's period."""
    window = torch.hann_window(_WINDOW)
    frequencies = torch.arange(_BINS) * RATE / _SIZE
    periods = 1 / hertz(torch.arange(BINS) / PER_OCTAVE)
    waves = torch.cos(2 * math.pi * frequencies[:, None] * periods)
    own = torch.fft.rfft(window, _SIZE)[:_BINS].abs() ** 1.3
    own[0] /= 2
    # A low voice is still found, by its upper harmonics.
    emphasis = (frequencies / 140).clamp(max=1) ** 6 * (1 - frequencies / frequencies[-1])
    correlations = waves / (own @ waves / own.sum()).clamp(min=0.3)
    return emphasis[:, None] * torch.cat([correlations, torch.ones(_BINS, 1)], 1)


def hum_of(low: Tensor) -> Tensor:
    """What never stops in the lowest bins, (batch, steps, bins), is mains hum."""
    return low.quantile(0.15, 1, keepdim=True)


@torch.no_grad()
def track(audio: Tensor, hum: Callable[[Tensor], Tensor] = hum_of) -> Tensor:
    """(batch, samples) at the decoders' loudness to a contour."""
    kernels = _kernels()
    frames = stft.windowed(audio.cpu().float(), _WINDOW, STEP, (_WINDOW - STEP) // 2)
    magnitudes = torch.fft.rfft(frames, _SIZE)[..., :_BINS].abs()
    low = magnitudes[..., :_HUM_BINS]
    low.copy_(torch.maximum(low - 2 * hum(low), 0.1 * low))
    # Less than squared, so that one formant does not pass for the pitch.
    spectra = magnitudes**1.3 @ kernels
    level = frames.square().mean(-1, keepdim=True).sqrt() / REFERENCE
    scores = spectra[..., :-1] / (spectra[..., -1:] + 1e-6) * level / (level + 0.015)
    biased = scores.clamp(max=1) + _OCTAVE_COST * torch.arange(BINS) / PER_OCTAVE
    found = best_path(biased.transpose(0, 1).numpy(), step=0.02, leap=1.5)
    path = torch.from_numpy(found.T).clamp(1, BINS - 2)
    below, peak, above = scores.gather(-1, path[..., None] + torch.arange(-1, 2)).unbind(-1)
    offset = ((above - below) / (2 * (2 * peak - above - below).clamp(min=1e-4))).clamp(-1, 1)
    voicing = ((peak - 0.25) / 0.35).clamp(0, 1)
    return torch.stack([(path + offset) / PER_OCTAVE, voicing], -1).to(audio.device)


@torch.no_grad()
def track_hertz(audio: Tensor) -> Tensor:
    """(batch, samples) at any loudness, in whole steps, to Hz at each step, or 0 if unvoiced."""
    with torch.autocast("cpu", enabled=False):
        level = dynamics.levelled(loudness.centred(audio.cpu().float()))
        return as_hertz(track(loudness.at_reference(level, STEP))).to(audio.device)
