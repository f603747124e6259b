"""Undoes the encoder's positional convolution, which smears layer 0 over 2.5 s.

Layer 0 is norm(x + position(x)), where x is a projection of the convolutions' output. No linear
map recovers even half of that output's fine detail. Each stage here runs its guess through a copy
of those two layers, and corrects it by what is left unexplained, which about halves the error.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp.padding import widened
from wavlm2audio.encoders.base import Mixing
from wavlm2audio.nn.layers import Conv, Linear
from wavlm2audio.nn.regression import ridge

_TOLERANCE = 8


def _share(first: Tensor, last: Tensor) -> Tensor:
    return last.square().sum(-1, keepdim=True) / (first.square().sum(-1, keepdim=True) + 1e-12)


class Unmixer(nn.Module):
    """Fitted in closed form, then frozen."""

    gain: Tensor
    offset: Tensor
    usual_share: Tensor  # Of the first stage's unexplained power, what is left at the last.

    def __init__(self, inputs: int, *, width: int, kernel: int, groups: int, stages: int) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(inputs))
        self.register_buffer("offset", torch.zeros(inputs))
        self.register_buffer("usual_share", torch.ones(()))
        self.guess = Linear(inputs, width)
        self.projection = Linear(width, inputs)
        self.position = Conv(inputs, inputs, kernel, groups=groups, gelu=True)
        self.corrections = nn.ModuleList(Conv(inputs, width, 3) for _ in range(stages))
        self.requires_grad_(False)

    def forward(self, features: Tensor, frames: Tensor | None = None) -> Tensor:
        """Near a cut, or in edited or predicted features, no estimate explains the frames.

        Corrections would only amplify the mismatch there, so the linear guess is kept instead.
        """
        normalised = self._normalised(features)
        guess = estimate = widened(self.guess(normalised))
        errors = []
        for correction in self.corrections:
            errors.append(self._unexplained(estimate, normalised, frames))
            estimate = estimate + correction(errors[-1], frames)
        doubt = _share(errors[0], errors[-1]) / (_TOLERANCE * self.usual_share)
        return torch.lerp(guess, estimate, 1 / (1 + doubt.clamp(max=1e4) ** 3))

    def _normalised(self, features: Tensor) -> Tensor:
        return functional.layer_norm((features - self.offset) * self.gain, features.shape[-1:])

    def _unexplained(
        self, estimate: Tensor, normalised: Tensor, frames: Tensor | None = None
    ) -> Tensor:
        x = self.projection(estimate)
        mixed = widened(x) + self.position(x, frames)
        return normalised - functional.layer_norm(mixed, mixed.shape[-1:])

    @torch.no_grad()
    def fit(self, mixing: Mixing, features: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        """Takes each clip's layer 0 and its convolutions' output, as (1, frames, width)."""
        self.projection.load_state_dict(mixing.projection.state_dict())
        self.position.load_state_dict(mixing.position.state_dict())
        if isinstance(mixing.norm, nn.LayerNorm):
            gain = mixing.norm.weight
            self.gain.copy_(gain / (gain.square() + 1e-8))
            self.offset.copy_(mixing.norm.bias)
        clips = [self._normalised(clip) for clip in features]
        wanted = torch.cat(list(targets), 1)[0]
        weight, bias = ridge(torch.cat(clips, 1)[0], wanted)
        self.guess.load_state_dict({"weight": weight, "bias": bias})
        estimates = [self.guess(clip) for clip in clips]
        for stage, correction in enumerate(self.corrections):
            errors = list(map(self._unexplained, estimates, clips))
            if stage == 0:
                first = torch.cat(errors, 1)
            taps = [functional.pad(error[0], (0, 0, 1, 1)).unfold(0, 3, 1) for error in errors]
            weight, bias = ridge(torch.cat(taps).flatten(1), wanted - torch.cat(estimates, 1)[0])
            correction.load_state_dict({"weight": weight.unflatten(1, (-1, 3)), "bias": bias})
            estimates = [x + correction(error) for x, error in zip(estimates, errors, strict=True)]
        self.usual_share.copy_(_share(first, torch.cat(errors, 1)).median().clamp(min=1e-4))
