"""The part of a model that training never changes, whose output can therefore be cached."""

import torch
from torch import Tensor

from wavlm2audio.encoders.base import Encoder
from wavlm2audio.inference import tuning
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.unmixer import Unmixer


class Extractor:
    def __init__(self, encoder: Encoder, runtime: Runtime, unmixer: Unmixer | None = None) -> None:
        self.runtime, self.encoder = runtime, runtime.prepared(encoder)
        self.unmixer = unmixer and runtime.prepared(unmixer)
        self.names = ["unmixed"] if unmixer else [str(layer) for layer in encoder.wanted]
        self.width = unmixer.guess.out_features if unmixer else encoder.width

    def identity(self) -> list[object]:
        """Whatever decides its output."""
        unmixer = self.unmixer and tuning.signature(self.unmixer)
        return [
            self.encoder.fingerprint(),
            self.encoder.normalises,
            self.names,
            unmixer,
            self.runtime.precision,
        ]

    @torch.no_grad()
    def __call__(self, audio: Tensor) -> Tensor:
        """One clip's samples to (names, frames, width), in half precision."""
        with self.runtime.autocast():
            states: Tensor = self.encoder(audio[None].to(self.runtime.device))[:, 0]
            return (self.unmixer(states) if self.unmixer else states).half()
