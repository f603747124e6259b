"""Reads pitch from features.

A contour is (batch, steps, 2), every 10 ms: octaves above LOWEST, then voicing from 0 to 1.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.nn.blocks import small, stack
from wavlm2audio.nn.layers import Linear

LOWEST = 55.0
PER_OCTAVE = 48
BINS = 164  # Up to 580 Hz.
_REACH = 4


def hertz(octaves: Tensor) -> Tensor:
    return LOWEST * torch.exp2(octaves)


class PitchReader(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))
        self.entry, self.frames = Linear(inputs, width), stack(width, 2)
        self.split, self.steps = Linear(width, width), stack(width // 2, 2)
        self.norm, self.exit = nn.LayerNorm(width // 2), small(Linear(width // 2, BINS + 1))

    @torch.no_grad()
    def standardise(self, frames: Tensor) -> None:
        self.mean.copy_(frames.mean(0))
        self.spread.copy_(frames.std(0).clamp(min=0.01 * float(frames.std())))

    def forward(self, features: Tensor) -> Tensor:
        """(batch, frames, inputs) to logits of each pitch, and last of voicing."""
        x = self.split(
            self.frames(self.entry((features - self.mean) / self.spread).float())
        ).float()
        x = self.steps(x.reshape(x.shape[0], 2 * x.shape[1], -1))
        logits: Tensor = self.exit(self.norm(x)).float()
        return logits


def octaves_near(logits: Tensor, path: Tensor) -> Tensor:
    """The mean pitch near each step's chosen bin."""
    near = (path[..., None] + torch.arange(-_REACH, _REACH + 1, device=path.device)).clamp(
        0, BINS - 1
    )
    return (logits.gather(-1, near).softmax(-1) * near).sum(-1) / PER_OCTAVE


def loss(logits: Tensor, contour: Tensor) -> Tensor:
    octaves, voicing = contour.unbind(-1)
    distance = torch.arange(BINS, device=logits.device) - PER_OCTAVE * octaves[..., None]
    wanted = (-distance.square() / 2).softmax(-1)
    surprise = -(wanted * logits[..., :-1].log_softmax(-1)).sum(-1)
    voiced = functional.binary_cross_entropy_with_logits(logits[..., -1], voicing)
    return (surprise * voicing).mean() + voiced
