"""What a model needs of an encoder."""

import hashlib
from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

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
    wanted: tuple[int, ...]  # The hidden states that it gives, numbered as transformers does.

    @abstractmethod
    def convolve(self, audio: Tensor, lengths: Tensor | None, *, aligned: bool) -> Tensor:
        """(batch, samples), with zeros past each length, to (batch, frames, channels)."""

    @abstractmethod
    def hidden_states(self, convolved: Tensor, frames: Tensor | None = None) -> Tensor:
        """To (layers, batch, frames, width)."""

    def forward(
        self, audio: Tensor, frames: Tensor | None = None, *, aligned: bool = True
    ) -> Tensor:
        """(batch, samples), in whole frames, to (layers, batch, frames, width).

        `aligned` pads the ends, so that frame i is centred on samples hop i to hop (i + 1).
        Without it the audio goes in as transformers takes it, and every clip must be whole.
        """
        lengths = None if frames is None else frames * self.hop
        return self.hidden_states(self.convolve(audio, lengths, aligned=aligned), frames)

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
