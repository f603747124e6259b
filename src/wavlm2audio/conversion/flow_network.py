"""Conditional flow matching (Lipman et al., 2023): a velocity that carries noise to features."""

import torch
from torch import Tensor, nn

from wavlm2audio.nn.blocks import SMALL, Block
from wavlm2audio.nn.layers import Linear

_TIMES = 8


class Flow(nn.Module):
    def __init__(self, size: int, conditions: int, *, width: int, blocks: int) -> None:
        super().__init__()
        self.entry = Linear(size + conditions, width)
        self.clocks = nn.ModuleList(nn.Linear(_TIMES, width) for _ in range(blocks))
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        self.norm, self.exit = nn.LayerNorm(width), Linear(width, size, gain=SMALL)

    def forward(self, point: Tensor, time: Tensor, conditions: Tensor) -> Tensor:
        """Where the path through (batch, frames, size) at (batch, 1, 1) times should end."""
        clock = torch.cos(torch.pi * time * torch.arange(1, _TIMES + 1, device=time.device) / 2)
        x = self.entry(torch.cat([point * time, conditions], -1)).float()
        for shift, block in zip(self.clocks, self.blocks, strict=True):
            x = block(x + shift(clock))
        end: Tensor = self.exit(self.norm(x)).float()
        return end

    def loss(self, wanted: Tensor, conditions: Tensor) -> Tensor:
        # Early times most often: there the conditions decide, and later ones only polish.
        time = torch.rand(len(wanted), 1, 1, device=wanted.device).square()
        point = torch.lerp(torch.randn_like(wanted), wanted, time)
        error: Tensor = (self(point, time, conditions) - wanted).square()
        return (error / (1.2 - time)).mean()

    def sample(self, noise: Tensor, conditions: Tensor, steps: int) -> Tensor:
        """Euler steps along the velocity, which points at the expected end."""
        point = noise
        for step in range(steps):
            time = torch.full((len(point), 1, 1), step / steps, device=point.device)
            point = torch.lerp(point, self(point, time, conditions), 1 / (steps - step))
        return point
