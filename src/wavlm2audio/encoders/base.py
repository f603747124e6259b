"""What a model needs of an encoder."""

import hashlib
from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from wavlm2audio.dsp.loudness import for_encoder
from wavlm2audio.nn.layers import Conv, Linear


class Mixing(NamedTuple):
    """Layer 0 is norm(x + position(x)), where x is the projection of the convolutions' output."""

    projection: Linear
    position: Conv
    norm: nn.Module


class Encoder(nn.Module, ABC):
    sample_rate: int
    hop: int
    width: int
    depth: int
    normalises: bool
    raw = False  # Whether audio goes in with its offset, and stays quiet if it is quiet.
    fixed_seconds: float | None = None  # The one length that it takes, if it has one.
    exportable = True
    wanted: tuple[int, ...]  # The hidden states that it gives, numbered as transformers does.

    @abstractmethod
    def forward(self, audio: Tensor, frames: Tensor | None = None) -> Tensor:
        """(batch, samples), in whole frames, to (layers, batch, frames, width)."""

    def encode(self, audio: Tensor, lengths: Tensor | None) -> Tensor:
        """The same for audio as users have it, with each clip's samples."""
        frames = None if lengths is None else (lengths + self.hop - 1) // self.hop
        states: Tensor = self(for_encoder(audio, self.hop, lengths, raw=self.raw), frames)
        return states

    def mixing(self) -> Mixing | None:
        """The layers that an unmixer can undo, if it has them."""
        return None

    def fingerprint(self) -> str:
        # Biases and gains are small, are stored as they are used, and all move in any fine-tuning.
        digest = hashlib.sha256()
        for _, tensor in sorted(self.state_dict().items()):
            if tensor.ndim == 1:
                digest.update(tensor.cpu().half().numpy().tobytes())
        return digest.hexdigest()[:16]
