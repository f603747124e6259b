"""The part of a model that training never changes, whose output can therefore be cached."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wavlm2audio.nn.encoder import Encoder
from wavlm2audio.nn.unmix import Unmixer
from wavlm2audio.runtime import Runtime


@dataclass(frozen=True)
class Frozen:
    encoder: Encoder
    runtime: Runtime
    unmixer: Unmixer | None = None

    @property
    def names(self) -> list[str]:
        if self.unmixer:
            return [f"unmixed-{len(self.unmixer.corrections)}"]
        return [str(layer) for layer in self.encoder.wanted]

    @property
    def width(self) -> int:
        return self.unmixer.guess.out_features if self.unmixer else self.encoder.shape.hidden_size

    @torch.no_grad()
    def __call__(self, audio: Tensor) -> Tensor:
        """(batch, samples) to (names, batch, frames, width)."""
        with self.runtime.autocast():
            states: Tensor = self.encoder(audio.to(self.runtime.device), aligned=True)
            return self.unmixer.eval()(states[0])[None] if self.unmixer else states
