"""Postfilters for what regression does to a spectrum: it fills valleys, and holds noise still."""

import torch
from torch import Tensor

from wavlm2audio.dsp.spectrum import BINS, WINDOW_POWER
from wavlm2audio.nn.layers import full_precision

_REACH = 20  # Bins on each side: about the distance between formants.
_FULL_FROM = 3 / 16 * BINS  # 1.5 kHz of 8.
_RIPPLE_REACH = 3
_NOISY_FROM, _NOISY_OVER = 48, 32  # Bins: harmonics give way to noise from 1.5 to 2.5 kHz.
_PAUSE_DB, _PAUSE_OVER = -20, 10  # Against the reference level.


def neighbourhood(log_magnitude: Tensor, reach: int) -> Tensor:
    """The mean power of the bins within `reach` of each."""
    bins = torch.arange(BINS, dtype=log_magnitude.dtype, device=log_magnitude.device)
    near = (reach + 1 - (bins[:, None] - bins).abs()).clamp(0, 1)
    with full_precision(log_magnitude):
        return (2 * log_magnitude).exp() @ (near / near.sum(0))


def _averaged(log_magnitude: Tensor, reach: int) -> Tensor:
    return (neighbourhood(log_magnitude, reach) + 1e-20).log() / 2


def sharpen(log_magnitude: Tensor, strength: float) -> Tensor:
    """Each bin under its neighbours' mean power drops by this share of its depth. Peaks stay."""
    depth = (_averaged(log_magnitude, _REACH) - log_magnitude).relu()
    # The lowest harmonics are predicted well, and carry much of the speaker.
    share = (torch.arange(BINS).to(depth) / _FULL_FROM).clamp(0.3, 1.0)
    return log_magnitude - depth * (strength * share)


def noisiness(log_magnitude: Tensor, *, pitched: bool) -> Tensor:
    """From 0 to 1, where no harmonics are predicted: in pauses, and high up without a track."""
    power = (2 * log_magnitude).exp().mean(-1, keepdim=True) / WINDOW_POWER
    pause = ((_PAUSE_DB - 10 * (power + 1e-9).log10()) / _PAUSE_OVER).clamp(0, 1)
    high = ((torch.arange(BINS).to(pause) - _NOISY_FROM) / _NOISY_OVER).clamp(0, 1)
    return pause if pitched else torch.maximum(pause, high)


def smooth(log_magnitude: Tensor, share: Tensor) -> Tensor:
    """Takes out the ripple across bins, which Griffin-Lim would turn into steady tones."""
    return log_magnitude + share * (_averaged(log_magnitude, _RIPPLE_REACH) - log_magnitude)
