"""Batches of clips of several lengths, padded along axis 1. With no lengths, all are whole."""

import torch
from torch import Tensor


def valid(lengths: Tensor, size: int) -> Tensor:
    """(batch, size): true inside each clip."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def masked(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Zeros past each clip's end, whatever was there."""
    if lengths is None:
        return x
    return torch.where(valid(lengths, x.shape[1])[(..., *[None] * (x.ndim - 2))], x, 0)


def mean(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Over each clip's own steps, keeping that axis."""
    if lengths is None:
        return x.mean(1, keepdim=True)
    return masked(x, lengths).sum(1, keepdim=True) / lengths[(..., *[None] * (x.ndim - 1))]


def stretched(lengths: Tensor | None, factor: int, extra: int = 0) -> Tensor | None:
    return None if lengths is None else lengths * factor + extra


def widened(x: Tensor) -> Tensor:
    """In float32, unless it has more bits already."""
    return x if x.dtype == torch.float64 else x.float()


def has_values(x: Tensor) -> bool:
    """Whether Python may branch on them, which it may not while a graph is traced."""
    return not (torch.compiler.is_compiling() or x.is_meta)
