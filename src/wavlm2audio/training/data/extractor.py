"""The part of a model that training never changes, whose output can therefore be cached."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.encoders.base import Encoder
from wavlm2audio.encoders.causal import CausalTransformer
from wavlm2audio.inference import tuning
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.unmixer import Unmixer

_ROUND_FRAMES = 64  # A GPU plans its convolutions anew for each length.


class Extractor:
    def __init__(self, encoder: Encoder, runtime: Runtime, unmixer: Unmixer | None = None) -> None:
        self.runtime, self.encoder = runtime, runtime.prepared(encoder)
        self.raw = encoder.raw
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
            *["raw"] * self.raw,
        ]

    def __call__(self, audio: Tensor) -> Tensor:
        """One clip's samples, in whole frames, to (names, frames, width) in half precision."""
        if self.runtime.device.type == "cpu":
            return self.batch(audio[None])[:, 0]
        frames = len(audio) // self.encoder.hop
        padded = functional.pad(audio, (0, -frames % _ROUND_FRAMES * self.encoder.hop))
        return self.batch(padded[None], torch.tensor([frames]))[:, 0, :frames]

    @torch.no_grad()
    def batch(self, audio: Tensor, frames: Tensor | None = None, *, causal: bool = False) -> Tensor:
        audio = audio.to(self.runtime.device)
        frames = None if frames is None else frames.to(audio.device)
        with self.runtime.autocast():
            states: Tensor = self._causal.whole(audio) if causal else self.encoder(audio, frames)
            return (self.unmixer(states[0], frames)[None] if self.unmixer else states).half()

    @cached_property
    def _causal(self) -> CausalTransformer:
        return CausalTransformer(self.encoder)
