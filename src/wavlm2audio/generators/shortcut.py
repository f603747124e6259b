"""A fixed linear path from features that are nearly a spectrogram to the log-magnitudes.

For mel bands it does most of the work, and the network then learns only what it misses.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp import spectrum
from wavlm2audio.dsp.padding import masked
from wavlm2audio.nn.layers import full_precision
from wavlm2audio.nn.regression import ridge

MOST_INPUTS = 600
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

    def fit(self, features: Sequence[Tensor], log_magnitudes: Sequence[Tensor]) -> float:
        """From clips. Returns its mean squared error on the lowest harmonics of those kept aside."""
        self.mean.copy_(torch.cat(list(features)).mean(0))
        rows, kept = list(map(self._with_neighbours, features)), -(-len(features) // 5)
        targets = [each.reshape(len(x), -1) for each, x in zip(log_magnitudes, rows, strict=True)]
        self.weight, self.bias = ridge(
            torch.cat(rows[kept:] or rows), torch.cat(targets[kept:] or targets)
        )
        errors = [
            self(x[None])[0] - y for x, y in zip(features[:kept], log_magnitudes, strict=False)
        ]
        return float(torch.cat(errors)[:, :_HARMONIC_BINS].square().mean())
