"""The wav2vec family's transformer with a bounded look-ahead, for live use.

The positional convolution loses its later taps, and attention sees only the recent past. The
features are near the encoder's own, and the converter is trained on both.
"""

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp.padding import widened
from wavlm2audio.encoders.base import Encoder
from wavlm2audio.encoders.wav2vec import Wav2VecEncoder
from wavlm2audio.errors import InputError
from wavlm2audio.nn.history import History

AHEAD = 2  # Frames.
_ATTENDED_FRAMES = 100


class CausalTransformer:
    def __init__(self, encoder: Encoder) -> None:
        if not isinstance(encoder, Wav2VecEncoder):
            raise InputError("Only WavLM, wav2vec 2.0 and HuBERT can run live.")
        self.encoder, position = encoder, encoder.position
        self.behind = position.edge
        taps = functional.pad(position.weight, (0, AHEAD + 1))[..., : self.behind + AHEAD + 1]
        self.taps = taps.flatten(1).unflatten(0, (position.groups, -1)).contiguous()

    def _position(self, joined: Tensor) -> Tensor:
        """As products, which need no new plan for a block of a few frames."""
        windows = joined.unfold(1, self.behind + AHEAD + 1, 1).flatten(2)
        y = torch.einsum("btgi,goi->btgo", windows.unflatten(2, (len(self.taps), -1)), self.taps)
        return functional.gelu(y.flatten(2) + self.encoder.position.bias)  # type: ignore[operator]

    def __call__(self, convolved: Tensor, history: History) -> Tensor:
        """(batch, frames, channels) to (layers, batch, frames, width), AHEAD frames late."""
        encoder, frames = self.encoder, convolved.shape[1]
        joined = history.extended(self, encoder.projection(convolved), self.behind + AHEAD)
        x = encoder.norm(widened(joined[:, self.behind : -AHEAD]) + self._position(joined))
        begun = history.extended("begun", x.new_ones(1, frames, dtype=torch.bool), _ATTENDED_FRAMES)
        keys = begun.expand(frames, -1).triu().tril(_ATTENDED_FRAMES)
        bias = encoder.relative and encoder.relative(begun)[:, -frames:]

        def remember(layer: object, pairs: Tensor) -> Tensor:
            return history.extended(layer, pairs, _ATTENDED_FRAMES)

        return encoder.through_layers(x, bias, keys, remember)

    def whole(self, audio: Tensor) -> Tensor:
        """What a stream of each clip would give, but for its running normalisation."""
        convolved = self.encoder.convolve(audio, None, aligned=True)
        return self(functional.pad(convolved, (0, 0, 0, AHEAD)), History())[:, :, AHEAD:]
