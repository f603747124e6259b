"""Optimal transport between two sets of frames, each taken as a Gaussian."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

_SHRINKAGE = 0.05
_ENOUGH_ROWS = 100


@dataclass(frozen=True)
class Gaussian:
    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, rows: Tensor, weights: Tensor) -> "Gaussian":
        mean = weights @ rows
        centred = (rows - mean) * weights[:, None].sqrt()
        return cls(mean, centred.T @ centred)


def monge_map(start: Tensor, end: Tensor) -> Tensor:
    """The matrix that gives rows of one covariance the other, and moves them least."""
    start, end = (x.cpu().double() for x in (start, end))
    floor = (_SHRINKAGE * end.diagonal().mean() + 1e-6) * torch.eye(len(end))
    factor = torch.linalg.cholesky(end + floor)
    values, axes = torch.linalg.eigh(factor.T @ (start + floor) @ factor)
    axes = factor @ axes
    matrix: Tensor = ((axes * values.rsqrt()) @ axes.T).float()
    return matrix


class Transport(NamedTuple):
    start: Tensor
    matrix: Tensor
    end: Tensor
    share: float

    @classmethod
    def of(cls, rows: Tensor, weights: Tensor, goal: Gaussian, trust: float = 1) -> "Transport":
        """A word or two is moved only part of the way: its spread is that of a few phonemes."""
        own = Gaussian.of(rows, weights)
        share = min(trust, 1 / float(weights.square().sum()) / _ENOUGH_ROWS)
        return cls(own.mean, monge_map(own.covariance, goal.covariance).to(rows), goal.mean, share)

    def __call__(self, rows: Tensor) -> Tensor:
        return rows.lerp((rows - self.start) @ self.matrix + self.end, self.share)


def transport(rows: Tensor, weights: Tensor, goal: Gaussian) -> Tensor:
    return Transport.of(rows, weights, goal)(rows)
