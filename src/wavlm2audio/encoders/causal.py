"""The wav2vec family with a bounded look-ahead, for live use.

Each block is encoded with the frames just after it, which are then dropped, and attention also
sees the recent past. The converter is trained on these features and on the encoder's own.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.padding import widened
from wavlm2audio.encoders.base import Encoder
from wavlm2audio.encoders.wav2vec import Wav2VecEncoder
from wavlm2audio.errors import InputError
from wavlm2audio.nn.history import History

BLOCK, AHEAD = 3, 2  # Frames.
MARGIN = 40  # Samples that a frame's window reaches past it.
_SEEN = BLOCK + AHEAD
# Some heads average over seconds, so a long past does more for the features than look-ahead does.
_ATTENDED_FRAMES = 300
_NORMALISED_SAMPLES = 64_000
_WITH_PAUSES = 0.84  # The amplitude of a whole recording, against that of its speech.


class CausalTransformer:
    def __init__(self, encoder: Encoder) -> None:
        if not isinstance(encoder, Wav2VecEncoder):
            raise InputError("Only WavLM, wav2vec 2.0 and HuBERT can run live.")
        self.encoder, position = encoder, encoder.position
        self.behind = position.edge
        taps = functional.pad(position.weight, (0, _SEEN))[..., : self.behind + _SEEN]
        self.taps = taps.flatten(1).unflatten(0, (position.groups, -1)).contiguous()

    def _placed(self, joined: Tensor) -> Tensor:
        """Adds the positional convolution to each block: (batch, blocks, _SEEN, width).

        It runs as products, which need no new plan for a few frames.
        """
        reach = self.behind + _SEEN
        seen = joined.unfold(1, reach, BLOCK)
        windows = functional.pad(seen, (0, _SEEN - 1)).unfold(3, reach, 1).transpose(2, 3)
        grouped = windows.flatten(3).unflatten(3, (len(self.taps), -1))
        y = torch.einsum("bntgi,goi->bntgo", grouped, self.taps).flatten(3)
        y = functional.gelu(y + self.encoder.position.bias)  # type: ignore[operator]
        return widened(seen[..., self.behind :].mT) + y

    def __call__(self, convolved: Tensor, history: History) -> Tensor:
        """Blocks of (batch, frames, channels) to (layers, batch, frames, width), AHEAD late."""
        encoder, frames = self.encoder, convolved.shape[1]
        joined = history.extended(self, encoder.projection(convolved), self.behind + AHEAD)
        x = _in_a_row(encoder.norm(self._placed(joined)))
        times, keys = _attended(frames, x.device)
        passing = x.shape[1] - frames
        present = x.new_ones(1, x.shape[1], dtype=torch.bool)
        begun = history.extended("begun", present, _ATTENDED_FRAMES, passing)
        new = times[_ATTENDED_FRAMES:]
        bias = encoder.relative.between(new, times) if encoder.relative else None

        def remember(layer: object, pairs: Tensor) -> Tensor:
            return history.extended(layer, pairs, _ATTENDED_FRAMES, passing)

        return encoder.through_layers(x, bias, keys & begun, remember)[:, :, :frames]

    def whole(self, audio: Tensor) -> Tensor:
        """What a stream of each clip would give, but for its running normalisation."""
        convolved = self.encoder.convolve(audio, None, aligned=True)
        frames = convolved.shape[1]
        padded = functional.pad(convolved, (0, 0, 0, AHEAD + -(frames + AHEAD) % BLOCK))
        return self(padded, History())[:, :, AHEAD : AHEAD + frames]


def _in_a_row(blocks: Tensor) -> Tensor:
    """(batch, blocks, _SEEN, ...) to every block's own frames, then those that each reads ahead."""
    return torch.cat([part.flatten(1, 2) for part in blocks.split([BLOCK, AHEAD], 2)], 1)


def _attended(frames: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The time of each past and new frame, and which of them each new one may attend to."""
    past = torch.arange(-_ATTENDED_FRAMES, 0, device=device)
    starts = torch.arange(0, frames, BLOCK, device=device)[None, :, None].expand(1, -1, _SEEN)
    start, time = (_in_a_row(x)[0] for x in (starts, starts + torch.arange(_SEEN, device=device)))
    kept = torch.cat([past, time[:frames]]) - start[:, None]
    ahead = start[frames:] == start[:, None]
    keys = torch.cat([(kept >= -_ATTENDED_FRAMES) & (kept < BLOCK), ahead], 1)
    return torch.cat([past, time]), keys


class CausalEncoder:
    """The whole encoder on a stream, normalised by the last seconds of speech."""

    def __init__(self, encoder: Encoder) -> None:
        self.transformer, self.history = CausalTransformer(encoder), History()
        self.encoder = self.transformer.encoder
        self.speech: list[Tensor] = []
        self.filters: tuple[Tensor, Tensor] | None = None

    def __call__(self, recent: Tensor, gain: float, *, is_speech: bool) -> Tensor:
        """From the latest audio to the states of its last block, AHEAD frames and MARGIN late.

        `gain` brings it to the reference level.
        """
        encoder, front, new = self.encoder, self.encoder.front, BLOCK * self.encoder.hop
        scale = 1 / REFERENCE if encoder.normalises else 1
        audio = recent[:, -new - 2 * MARGIN :] * (gain * scale)
        if is_speech:  # Without the gain, whose first guesses are far off.
            self.speech = [*self.speech, recent[:, -new:]][-_NORMALISED_SAMPLES // new :]
        if is_speech or self.filters is None:
            heard = torch.cat([_speech_shaped_noise().to(audio) / gain, *self.speech], 1)
            weight, bias = front.first_filters(heard * (gain * scale * _WITH_PAUSES), None)
            self.filters = weight[0], bias[0]
        convolved = front.later(front.first(audio, *self.filters), 1, len(front.convs))
        return self.transformer(encoder.front_norm(widened(convolved)), self.history)


@cache
def _speech_shaped_noise() -> Tensor:
    """A quarter of a second that stands in for the speaker, until they have been heard."""
    white = torch.randn(4000, generator=torch.Generator().manual_seed(0))
    hertz = torch.fft.rfftfreq(len(white), 1 / Wav2VecEncoder.sample_rate)
    noise = torch.fft.irfft(torch.fft.rfft(white) * (hertz > 100) / (1 + (hertz / 500) ** 1.25))
    scaled: Tensor = noise[None] * (REFERENCE / noise.std())
    return scaled
