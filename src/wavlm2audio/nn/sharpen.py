"""A postfilter. Regression fills in a spectrum's valleys, which sounds dull; this deepens them."""

import torch
from torch import Tensor

from wavlm2audio.nn.spectra import RATE
from wavlm2audio.nn.stft import BINS

_REACH = 20  # Bins on each side: about the distance between formants.


def sharpen(log_magnitude: Tensor, strength: float) -> Tensor:
    """Each bin under its neighbours' mean power drops by this share of its depth. Peaks stay."""
    bins = torch.arange(BINS, device=log_magnitude.device)
    near = ((bins[:, None] - bins).abs() <= _REACH).float()
    with torch.autocast(log_magnitude.device.type, enabled=False):
        power = (2 * log_magnitude).exp() @ (near / near.sum(0))
    depth = ((power + 1e-20).log() / 2 - log_magnitude).relu()
    # The lowest harmonics are predicted well, and carry much of the speaker.
    share = (bins * (RATE / 2 / BINS) / 1500).clamp(0.3, 1.0)
    return log_magnitude - depth * (strength * share)
