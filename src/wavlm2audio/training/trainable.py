"""A network with its optimisers."""

from typing import Any

import torch
from torch import nn

from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.fusion import Fusion
from wavlm2audio.training.muon import Muon
from wavlm2audio.training.recipe import Recipe


class Trainable:
    """A network with its own loss and optimisers, such as a generator or its discriminators."""

    def __init__(
        self, module: nn.Module, recipe: Recipe, runtime: Runtime, *, rate: float, muon: bool
    ) -> None:
        self.module = module.to(runtime.device).train()
        self.weights = [weight for weight in module.parameters() if weight.requires_grad]
        tables = {id(m.weight) for m in module.modules() if isinstance(m, nn.Embedding)}
        matrices = [w for w in self.weights if muon and w.ndim > 1 and min(w.shape[:2]) > 1]
        matrices = [w for w in matrices if id(w) not in tables]
        logits = [
            m.logits for m in module.modules() if isinstance(m, Fusion) and m.logits.requires_grad
        ]
        others = [w for w in self.weights if all(w is not taken for taken in matrices + logits)]
        groups: list[dict[str, Any]] = [{"params": others}]
        if logits:
            own = recipe.fusion_learning_rate
            groups.append({"params": logits, "lr": rate if own is None else own})
        decay = recipe.weight_decay
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(
                groups,
                rate,
                recipe.betas,
                weight_decay=0 if muon else decay,
                fused=True,
            )
        ]
        if matrices:
            self.optimisers.append(Muon(matrices, lr=rate, weight_decay=decay, dtype=runtime.dtype))
        self._rates = [group["lr"] for o in self.optimisers for group in o.param_groups]
        self.scaler = torch.amp.GradScaler(
            runtime.device.type, enabled=runtime.dtype == torch.float16
        )

    def step(self, factor: float) -> None:
        """Applies the gradients, at this share of the full learning rates."""
        groups = (group for optimiser in self.optimisers for group in optimiser.param_groups)
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate * factor
        for optimiser in self.optimisers:
            optimiser.step()

    def _stateful(self) -> list[Any]:
        return [self.module, self.scaler, *self.optimisers]

    def state_dict(self) -> list[dict[str, Any]]:
        return [member.state_dict() for member in self._stateful()]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for member, state in zip(self._stateful(), states, strict=True):
            if state:  # A scaler has none in a run that was not in float16.
                member.load_state_dict(state)
