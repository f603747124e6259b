"""Muon (Jordan et al., 2024): momentum whose update is made nearly orthogonal.

torch's own always works in bfloat16, which most laptops emulate at a fraction of their speed.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


def orthogonalise(matrices: Tensor) -> Tensor:
    """(count, rows, columns)"""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT.contiguous() if tall else matrices
    x = x / _norms(x)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for step in range(4):
        gram = x @ x.mT
        if step == 0:  # A tighter bound on the largest singular value, which saves a fifth step.
            bound = _norms(gram)
            x, gram = x / bound.sqrt(), gram / bound
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.mT if tall else x


def _norms(matrices: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    return norms.clamp(min=1e-12)


class Muon(torch.optim.Optimizer):
    """Steps are scaled to AdamW's size, so that both take one learning rate."""

    def __init__(
        self, weights: Iterable[Tensor], *, lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.93})
        self.dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)  # Matrices of one shape share their products.
            for weight in group["params"]:
                if weight.grad is not None:
                    alike[weight.shape].append(weight)
            for weights in alike.values():
                ahead = torch.stack([self._ahead(weight, group["momentum"]) for weight in weights])
                updates = orthogonalise(ahead.flatten(2).to(self.dtype))
                size = group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5
                for weight, update in zip(weights, updates.reshape(ahead.shape), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).add_(update, alpha=-size)

    def _ahead(self, weight: Any, momentum: float) -> Tensor:
        """Nesterov's direction."""
        if not (state := self.state[weight]):
            state["velocity"] = torch.zeros_like(weight)
        return torch.lerp(weight.grad, state["velocity"].lerp_(weight.grad, 1 - momentum), momentum)
