"""A fixed linear path from features that are nearly a spectrogram to the log-magnitudes.

For mel bands it does most of the work, and the network then learns only what it misses.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp import spectrum
from wavlm2audio.dsp.padding import masked
from wavlm2audio.generators.losses import target_spectrum
from wavlm2audio.nn.layers import full_precision
from wavlm2audio.nn.regression import ridge

_MOST_INPUTS = 600
_MOST_ERROR = 0.3  # In a typical step. The bins of steady noise scatter by 0.4.
_SILENT = -5
_TOP_BIN = 240  # 7.5 kHz, where resamplers start to cut.
_HARMONIC_BINS = 32  # Up to 1 kHz.


class Shortcut(nn.Module):
    mean: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("weight", torch.zeros(2 * spectrum.BINS, 3 * inputs))
        self.register_buffer("bias", torch.zeros(2 * spectrum.BINS))

    def _with_neighbours(self, features: Tensor, frames: Tensor | None = None) -> Tensor:
        x = functional.pad(masked(features - self.mean, frames), (0, 0, 1, 1))
        return torch.cat([x[..., :-2, :], x[..., 1:-1, :], x[..., 2:, :]], -1)

    def forward(self, features: Tensor, frames: Tensor | None = None) -> Tensor:
        """(batch, frames, inputs) to (batch, steps, bins)."""
        with full_precision(features):
            both = functional.linear(
                self._with_neighbours(features, frames), self.weight, self.bias
            )
        return both.reshape(features.shape[0], -1, spectrum.BINS)

    @classmethod
    def fitted(
        cls, features: Sequence[Tensor], audio: Sequence[Tensor], step: int
    ) -> "Shortcut | None":
        """From clips, unless it misses the lowest harmonics of those that it keeps aside."""
        if (inputs := features[0].shape[1]) > _MOST_INPUTS:
            return None
        spectra = (target_spectrum(clip[None], step)[0] for clip in audio)
        wanted = [(spectrum.power(each) + 1e-6).log() / 2 for each in spectra]
        self, aside = cls(inputs), -(-len(features) // 5)
        self.mean.copy_(torch.cat(list(features)).mean(0))
        rows = torch.cat([self._with_neighbours(x) for x in features[aside:] or features])
        targets = torch.cat(wanted[aside:] or wanted).reshape(len(rows), -1)
        heard = targets.amax(1) > _SILENT  # Digital silence is at each side's own floor.
        if heard.sum() < 2:
            return None
        self.weight, self.bias = ridge(rows[heard], targets[heard])
        errors = torch.cat([self(x[None])[0] for x in features[:aside]]) - torch.cat(wanted[:aside])
        typical = errors[:, :_HARMONIC_BINS].square().mean(1).median()
        return self if typical < _MOST_ERROR else None

    def bands_in_reach(self, width: int) -> int | None:
        """If a frame's values are rising bands that go past our highest bin, how many do not."""
        homes = self.weight.reshape(2, spectrum.BINS, -1, width).sum((0, 2)).argmax(0)
        count = int((homes >= _TOP_BIN).int().argmax()) + 1
        rising = count > 8 and (homes[:count].diff() >= 0).float().mean() > 0.8
        return count if rising and count + 2 < width else None
