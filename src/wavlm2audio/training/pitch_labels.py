"""The pitch of a batch of training audio, by autocorrelation (Boersma, 1993).

The trackers that score a model are far too slow for each training step.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio import loudness
from wavlm2audio.audio import RATE
from wavlm2audio.nn import pitch, stft
from wavlm2audio.viterbi import best_path

_WINDOW, _SIZE, _BINS = 720, 1024, 128  # Up to 2 kHz.
_OCTAVE_COST = 0.04
_HUM_BINS = 10  # Up to 150 Hz.


@cache
def _kernels() -> tuple[Tensor, Tensor]:
    """The window, and the map from a spectrum to its correlation at each pitch's period."""
    window = torch.hann_window(_WINDOW)
    frequencies = torch.arange(_BINS) * RATE / _SIZE
    periods = 1 / pitch.hertz(torch.arange(pitch.BINS) / pitch.PER_OCTAVE)
    waves = torch.cos(2 * math.pi * frequencies[:, None] * periods)
    own = torch.fft.rfft(window, _SIZE)[:_BINS].abs() ** 1.3
    own[0] /= 2
    # A low voice is still found, by its upper harmonics.
    emphasis = (frequencies / 140).clamp(max=1) ** 6 * (1 - frequencies / frequencies[-1])
    correlations = waves / (own @ waves / own.sum()).clamp(min=0.3)
    return window, emphasis[:, None] * torch.cat([correlations, torch.ones(_BINS, 1)], 1)


@torch.no_grad()
def track(audio: Tensor) -> Tensor:
    """(batch, samples) at the decoders' loudness to a contour."""
    window, kernels = _kernels()
    edge = (_WINDOW - stft.STEP) // 2
    frames = (
        functional.pad(audio.cpu().float(), (edge, edge)).unfold(-1, _WINDOW, stft.STEP) * window
    )
    magnitudes = torch.fft.rfft(frames, _SIZE)[..., :_BINS].abs()
    low = magnitudes[..., :_HUM_BINS]  # What never stops there is mains hum.
    low.copy_(torch.maximum(low - 2 * low.quantile(0.15, 1, keepdim=True), 0.1 * low))
    # Less than squared, so that one formant does not pass for the pitch.
    spectra = magnitudes**1.3 @ kernels
    level = frames.square().mean(-1, keepdim=True).sqrt() / loudness.REFERENCE
    scores = spectra[..., :-1] / (spectra[..., -1:] + 1e-6) * level / (level + 0.015)
    biased = scores.clamp(max=1) + _OCTAVE_COST * torch.arange(pitch.BINS) / pitch.PER_OCTAVE
    found = best_path(biased.transpose(0, 1).numpy(), step=0.02, leap=1.5)
    path = torch.from_numpy(found.T).clamp(1, pitch.BINS - 2)
    below, peak, above = scores.gather(-1, path[..., None] + torch.arange(-1, 2)).unbind(-1)
    offset = ((above - below) / (2 * (2 * peak - above - below).clamp(min=1e-4))).clamp(-1, 1)
    voicing = ((peak - 0.25) / 0.35).clamp(0, 1)
    return torch.stack([(path + offset) / pitch.PER_OCTAVE, voicing], -1).to(audio.device)
