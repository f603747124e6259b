"""Makes features look predicted: smoothed in time, noisy, or missing their narrow directions."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.model.fusion import Statistics

_LEAST_RANK, _MOST_RANK = 48, 384
_MOST_NOISE = 0.35  # Of the features' own deviation.


class Perturber:
    def __init__(self, statistics: Statistics, share: float) -> None:
        self.mean, self.share = statistics.mean.clone(), share
        self.axes = statistics.axes[1].to(self.mean.device)

    def __call__(self, features: Tensor) -> Tensor:
        """(batch, frames, width). It draws from torch's generator, which the loop seeds."""
        kinds = self._smoothed, self._noisy, self._low_rank, self._low_rank
        crops = list(features)
        for index, (draw, amount) in enumerate(torch.rand(len(crops), 2).tolist()):
            if draw < self.share:
                crops[index] = kinds[int(draw / self.share * len(kinds))](crops[index], amount)
        return torch.stack(crops)

    def _smoothed(self, crop: Tensor, amount: float) -> Tensor:
        return crop.lerp(functional.avg_pool1d(crop.T, 3, 1, 1, False, False).T, 0.5 + amount / 2)

    def _noisy(self, crop: Tensor, amount: float) -> Tensor:
        return crop + torch.randn_like(crop) * (amount * _MOST_NOISE * crop.std())

    def _low_rank(self, crop: Tensor, amount: float) -> Tensor:
        rank = _LEAST_RANK * math.exp(amount * math.log(_MOST_RANK / _LEAST_RANK))
        axes = self.axes[:, : round(rank * len(self.axes) / 768)]
        projected: Tensor = (crop - self.mean) @ axes @ axes.T + self.mean
        return projected
