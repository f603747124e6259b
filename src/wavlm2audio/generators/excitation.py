"""Lets the spectral generator take its harmonics from a pitch track, and not from the features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp import pulses, spectrum
from wavlm2audio.dsp.padding import masked, stretched, widened
from wavlm2audio.dsp.pitch import EMBEDDING, LOWEST, embedded
from wavlm2audio.generators.postfilter import neighbourhood
from wavlm2audio.nn.layers import Linear

_IDLE_HERTZ = 100
_SMOOTHING_BINS = 4


class Source(NamedTuple):
    voiced: Tensor  # (batch, steps, 1)
    pulses: Tensor  # (batch, steps, bins, 2)
    embedding: Tensor  # (batch, frames, width), for the trunk.


class Excitation(nn.Module):
    def __init__(self, trunk: int, head: int, guide_bins: int, step: int, rate: int) -> None:
        super().__init__()
        self.guide_bins, self.step, self.rate = guide_bins, step, rate
        self.embedding = Linear(2 * EMBEDDING, trunk, gain=0.1)
        self.guide = Linear(guide_bins, head, gain=0.1)
        self.filter = Linear(head, 2 * spectrum.BINS, gain=0.03)

    def source(self, hertz: Tensor, steps: Tensor | None) -> Source:
        hertz = masked(widened(hertz), steps)
        voiced = hertz > 0
        # A window that is voiced at its centre reaches into the steps beside it.
        nearby = functional.max_pool1d(hertz[:, None], 5, 1, 2)[:, 0]
        held = torch.where(voiced, hertz, torch.where(nearby > 0, nearby, _IDLE_HERTZ))
        period = (self.rate / held).repeat_interleave(self.step, 1)
        train = pulses.pulses(period, pulses.turns(period), self.step, stretched(steps, self.step))
        contour = torch.stack([(held / LOWEST).log2(), voiced.to(held)], -1)
        embedding = self.embedding(embedded(contour).reshape(len(hertz), hertz.shape[1] // 2, -1))
        return Source(contour[..., 1:], train, embedding)

    def harmonics(self, source: Source) -> Tensor:
        comb = spectrum.power(source.pulses[:, :, : self.guide_bins]) + 1e-3
        guide: Tensor = self.guide(source.voiced * comb.log())
        return guide

    def shaped(self, log_magnitude: Tensor, x: Tensor, source: Source) -> tuple[Tensor, Tensor]:
        """The magnitudes' envelope under the track's harmonics, and the phase to start from."""
        tilt, depth = widened(self.filter(x)).chunk(2, -1)
        periodic = (2 * depth + 4 * source.voiced - 3).sigmoid()
        comb = periodic * spectrum.power(source.pulses) + (1 - periodic)
        power = neighbourhood(log_magnitude, _SMOOTHING_BINS) * (comb + 1e-6) + 1e-20
        start = spectrum.scaled(source.pulses, 0.05 * periodic.square())
        return (power.log() / 2 + tilt).clamp(max=7), start
