"""The wav2vec family with a bounded look-ahead, for live use.

The positional convolution loses its later taps, and attention sees only the recent past. The
features are near the encoder's own, and the converter is trained on both.
"""

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.padding import widened
from wavlm2audio.encoders.base import Encoder
from wavlm2audio.encoders.wav2vec import Wav2VecEncoder
from wavlm2audio.errors import InputError
from wavlm2audio.nn.history import History

AHEAD = 2  # Frames.
MARGIN = 40  # Samples that a frame's window reaches past it.
_ATTENDED_FRAMES = 100
_NORMALISED_SAMPLES = 64_000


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
        bias = encoder.relative(begun)[:, -frames:] if encoder.relative else None

        def remember(layer: object, pairs: Tensor) -> Tensor:
            return history.extended(layer, pairs, _ATTENDED_FRAMES)

        return encoder.through_layers(x, bias, keys, remember)

    def whole(self, audio: Tensor) -> Tensor:
        """What a stream of each clip would give, but for its running normalisation."""
        convolved = self.encoder.convolve(audio, None, aligned=True)
        return self(functional.pad(convolved, (0, 0, 0, AHEAD)), History())[:, :, AHEAD:]


class CausalEncoder:
    """The whole encoder on a stream, normalised by the last seconds of speech."""

    def __init__(self, encoder: Encoder) -> None:
        self.transformer, self.history = CausalTransformer(encoder), History()
        self.encoder = self.transformer.encoder
        self.speech: Tensor | None = None
        self.filters: tuple[Tensor, Tensor] | None = None

    def __call__(self, recent: Tensor, new: int, *, is_speech: bool) -> Tensor:
        """From the latest audio, at the reference level, to the states of its `new` samples.

        They are AHEAD frames and MARGIN samples late.
        """
        encoder, front = self.encoder, self.encoder.front
        audio = recent[:, -new - 2 * MARGIN :] / (REFERENCE if encoder.normalises else 1)
        if self.speech is None:
            self.speech = _speech_shaped_noise().to(audio) / (
                REFERENCE if encoder.normalises else 1
            )
        if is_speech:
            self.speech = torch.cat([self.speech, audio[:, -new:]], 1)[:, -_NORMALISED_SAMPLES:]
        if is_speech or self.filters is None:
            weight, bias = front.first_filters(self.speech, None)
            self.filters = weight[0], bias[0]
        convolved = front.later(front.first(audio, *self.filters), 1, len(front.convs))
        return self.transformer(encoder.front_norm(widened(convolved)), self.history)


def _speech_shaped_noise() -> Tensor:
    """Half a second that stands in for the speaker, until they have been heard."""
    white = torch.randn(8000, generator=torch.Generator().manual_seed(0))
    hertz = torch.fft.rfftfreq(len(white), 1 / Wav2VecEncoder.sample_rate)
    noise = torch.fft.irfft(torch.fft.rfft(white) * (hertz > 100) / (1 + (hertz / 500) ** 1.25))
    scaled: Tensor = noise[None] * (REFERENCE / noise.std())
    return scaled
