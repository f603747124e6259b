"""Mixes hidden states into one sequence of features, and knows what those look like."""

from functools import cached_property

import torch
from torch import Tensor, nn

from wavlm2audio.dsp.padding import widened
from wavlm2audio.nn.regression import whitener

_WIDEST = 9


class Fusion(nn.Module):
    """A softmax-weighted sum: a plain average unless `learned`."""

    logits: Tensor

    def __init__(self, layers: int, *, learned: bool) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(layers), requires_grad=learned and layers > 1)

    @property
    def weights(self) -> Tensor:
        return widened(self.logits).softmax(0)

    def forward(self, states: Tensor) -> Tensor:
        """(layers, ..., width) to (..., width), in float32."""
        if len(states) == 1:
            return widened(states[0])
        # A matrix product would round the features to the working precision.
        weights = self.weights
        fused = widened(states[0]) * weights[0]
        for index in range(1, len(states)):
            fused = torch.addcmul(fused, states[index], weights[index : index + 1])
        return fused


class Statistics(nn.Module):
    """The mean and covariance of a model's training features, to recognise others by."""

    mean: Tensor
    whitener: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("whitener", torch.zeros(width, width))

    @torch.no_grad()
    def fit(self, frames: Tensor) -> None:
        self.mean.copy_(frames.mean(0))
        # The floor keeps the narrowest directions from dominating, so noisy predictions pass.
        self.whitener.copy_(whitener(frames, strength=1, floor=0.03))
        vars(self).pop("axes", None)

    def distances(self, frames: Tensor) -> tuple[float, float]:
        """Squared Mahalanobis distances, where a training frame's is 1.

        The first is that of the frames' mean, and the second that of a typical frame.
        """
        white = (frames.to(self.mean) - self.mean) @ self.whitener
        return float(white.mean(0).square().mean()), float(white.square().mean(1).median())

    def spreads(self, frames: Tensor) -> tuple[float, float]:
        """Their deviation over the training frames': along the widest axes, and along most."""
        gains, axes = self.axes
        ratios = (frames @ axes * gains).std(0)
        return float(ratios[:_WIDEST].median()), float(ratios[: len(gains) // 2 + 1].median())

    @cached_property
    def axes(self) -> tuple[Tensor, Tensor]:
        """Each axis's gain, and the axes. The widest have least gain, so they come first."""
        gains, axes = torch.linalg.eigh(self.whitener.cpu())
        return gains, axes

    def shifts(self, frames: Tensor) -> tuple[float, float]:
        """The mean's squared distance along the widest half of the axes, and the narrowest sixth.

        What noise in so few frames would add is taken off.
        """
        gains, axes = self.axes
        white = (frames - self.mean.cpu()) @ axes * gains
        wide, narrow = white[:, : len(gains) // 2], white[:, -len(gains) // 6 :]
        chance = 2 * narrow.var(0).mean() / len(frames)
        return float(wide.mean(0).square().mean()), float(narrow.mean(0).square().mean() - chance)
