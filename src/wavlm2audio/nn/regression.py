"""Closed-form fits, which set the layers that training leaves alone."""

import torch
from torch import Tensor


def _cross(a: Tensor, b: Tensor) -> Tensor:
    blocks = zip(a.split(2048), b.split(2048), strict=True)  # type: ignore[no-untyped-call]
    total = torch.zeros(a.shape[1], b.shape[1], dtype=torch.float64)
    for x, y in blocks:
        total += (x.T @ y).cpu()
    return total / len(a)


def ridge(inputs: Tensor, targets: Tensor, strength: float = 1e-4) -> tuple[Tensor, Tensor]:
    """The weight and bias of the linear layer that best maps (rows, inputs) to (rows, outputs)."""
    mean, target_mean = inputs.mean(0), targets.mean(0)
    centred = inputs - mean
    covariance = _cross(centred, centred)
    covariance.diagonal().mul_(1 + strength).add_(1e-12)
    weight = torch.linalg.solve(covariance, _cross(centred, targets - target_mean)).T.float()
    weight = weight.to(inputs.device)
    return weight, target_mean - weight @ mean


def covariance_power(rows: Tensor, exponent: float, floor: float) -> Tensor:
    """The covariance raised to a power, after adding `floor` times its mean variance.

    With few rows, some directions look narrow only because none was seen there, so the floor rises.
    """
    centred = rows - rows.mean(0)
    variances, axes = torch.linalg.eigh(_cross(centred, centred))
    floor = max(floor, 0.3 * rows.shape[1] / len(rows))
    spread = (variances + floor * variances.mean() + 1e-12) ** exponent
    result: Tensor = ((axes * spread) @ axes.T).float().to(rows.device)
    return result


def whitener(rows: Tensor, *, strength: float, floor: float) -> Tensor:
    """A symmetric matrix that gives centred rows unit variance, and decorrelates them if 1."""
    matrix = covariance_power(rows, -strength / 2, floor)
    return matrix / ((rows - rows.mean(0)) @ matrix).square().mean().sqrt().clamp(min=1e-6)
