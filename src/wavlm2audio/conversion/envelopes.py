"""Regression narrows the decoder's envelopes. This gives them a target's mean and spread again."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from wavlm2audio.conversion.controls import mixed
from wavlm2audio.conversion.transport import Gaussian, Transport
from wavlm2audio.generators.source_filter import envelope_axes

# Only their dips are deepened: higher peaks change the voice.
_DEEPENING = 0.35


def _axes(like: Tensor) -> Tensor:
    return torch.from_numpy(envelope_axes()).to(like)


def distribution(envelopes: Tensor, weights: Tensor) -> Gaussian:
    return Gaussian.of(envelopes @ _axes(envelopes), weights)


def correction(
    sample: Tensor, weights: Tensor, goals: Sequence[tuple[Gaussian, float]], trust: float = 1
) -> Callable[[Tensor], Tensor]:
    """Fitted to a (steps, bins) sample of the envelopes that it will be given.

    `trust` is the most of the way that they are moved.
    """
    axes = _axes(sample)
    rows = sample @ axes
    maps = [(Transport.of(rows, weights, goal, trust), weight) for goal, weight in goals]

    def moved(envelopes: Tensor, transport: Transport) -> Tensor:
        result = transport(envelopes @ axes) @ axes.T
        mean = transport(rows.mean(0)) @ axes.T
        return result - _DEEPENING * (mean - result).relu()

    return lambda envelopes: mixed(envelopes, [(moved(envelopes, t), w) for t, w in maps])
