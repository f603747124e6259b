"""The authors' model, whose inference differs from that of the models trained here."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp import loudness as levels
from wavlm2audio.errors import InputError
from wavlm2audio.model.config import Chunking
from wavlm2audio.model.module import NO_PITCH, VocoderModule
from wavlm2audio.published.protocol import CHUNKS

_SHORTEST = 400  # Samples, for one frame.


class PublishedModule(VocoderModule):
    """It takes raw, unpadded audio, and its output is stretched to the input's length."""

    @property
    def chunking(self) -> Chunking:
        return CHUNKS

    def forward(
        self, audio: Tensor, lengths: Tensor | None = None, *, pitch: Tensor | None = None
    ) -> Tensor:
        if pitch is not None:
            raise InputError(NO_PITCH)
        made = self.as_published(audio, lengths)
        gain = self.loudness(audio, lengths)[:, None] / levels.rms(made, lengths)
        return levels.limited(made * gain)

    def as_published(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        if lengths is not None:
            return _one_by_one(self.as_published, audio, lengths, 1)
        assert self.encoder is not None
        padded = functional.pad(audio, (0, max(0, _SHORTEST - audio.shape[1])))
        made = self.generator(self.adapt(self.fusion(self.encoder(padded, aligned=False))))
        return _stretched(made, padded.shape[1])[:, : audio.shape[1]]

    def generate(
        self, unmixed: Tensor, frames: Tensor | None = None, pitch: Tensor | None = None
    ) -> Tensor:
        hop = self.rates.output_hop
        if frames is not None:
            return _one_by_one(self.generate, unmixed, frames, hop)
        return _stretched(self.generator(self.adapt(unmixed)), unmixed.shape[1] * hop)


def _stretched(audio: Tensor, samples: int) -> Tensor:
    return functional.interpolate(audio[:, None], samples, mode="linear")[:, 0]


def _one_by_one(
    function: Callable[[Tensor], Tensor], batch: Tensor, lengths: Tensor, hop: int
) -> Tensor:
    """Each clip has a stretch of its own."""
    made = (function(clip[None, :length]) for clip, length in zip(batch, lengths, strict=True))
    return torch.cat([functional.pad(x, (0, batch.shape[1] * hop - x.shape[1])) for x in made])
