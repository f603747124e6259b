"""Predicts a pitch contour from features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp.pitch import BINS, PER_OCTAVE
from wavlm2audio.dsp.viterbi import best_path
from wavlm2audio.nn.blocks import SMALL, Stack
from wavlm2audio.nn.layers import Linear

_REACH = 4
_VOICED_DB = 38  # How far under the loudest step a voice may be.


class PitchPredictor(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))
        self.entry, self.frames = Linear(inputs, width), Stack(width, 2)
        self.split, self.steps = Linear(width, width), Stack(width // 2, 2)
        self.norm, self.exit = nn.LayerNorm(width // 2), Linear(width // 2, BINS + 1, gain=SMALL)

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

    def contour(self, features: Tensor, levels: Tensor) -> Tensor:
        """From one clip's features, and each step's level in dB."""
        logits = self(features[None].float())[0]
        # Mains hum has a pitch too, and fills the pauses of many recordings.
        voicing = logits[:, -1].sigmoid() * ((levels - levels.max() + _VOICED_DB) / 2).sigmoid()
        scores = logits[:, :-1].log_softmax(-1).clamp(min=-8) * voicing[:, None]
        path = best_path(scores.cpu().numpy(), step=0.1, leap=4)
        octaves = _octaves_near(logits, torch.from_numpy(path).to(logits.device))
        return torch.stack([octaves, voicing], -1)


def _octaves_near(logits: Tensor, path: Tensor) -> Tensor:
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
