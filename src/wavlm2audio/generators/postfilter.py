"""A postfilter. Regression fills in a spectrum's valleys, which sounds dull; this deepens them."""

import torch
from torch import Tensor

from wavlm2audio.dsp.spectrum import BINS
from wavlm2audio.nn.layers import full_precision

_REACH = 20  # Bins on each side: about the distance between formants.
_FULL_FROM = 3 / 16 * BINS  # 1.5 kHz of 8.


def neighbourhood(log_magnitude: Tensor, reach: int) -> Tensor:
    """The mean power of the bins within `reach` of each."""
    bins = torch.arange(BINS, dtype=log_magnitude.dtype, device=log_magnitude.device)
    near = (reach + 1 - (bins[:, None] - bins).abs()).clamp(0, 1)
    with full_precision(log_magnitude):
        return (2 * log_magnitude).exp() @ (near / near.sum(0))


def sharpen(log_magnitude: Tensor, strength: float) -> Tensor:
    """Each bin under its neighbours' mean power drops by this share of its depth. Peaks stay."""
    depth = ((neighbourhood(log_magnitude, _REACH) + 1e-20).log() / 2 - log_magnitude).relu()
    # The lowest harmonics are predicted well, and carry much of the speaker.
    share = (torch.arange(BINS).to(depth) / _FULL_FROM).clamp(0.3, 1.0)
    return log_magnitude - depth * (strength * share)
