"""One recording's conversion, a chunk at a time, and what it needs of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from wavlm2audio.conversion.controls import Controls
from wavlm2audio.conversion.speaker import Speech, in_range
from wavlm2audio.conversion.voice import HOP, Voice
from wavlm2audio.dsp import dynamics, loudness
from wavlm2audio.dsp.waveform import RATE, Samples, within_scale
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.config import CHUNKS
from wavlm2audio.settings import Method

_ENOUGH_STEPS = 350
_FRAME_RATE = RATE // HOP
_OVERLAP = CHUNKS.at(_FRAME_RATE)[1]


class Described(Protocol):
    @property
    def speech(self) -> Speech: ...


Target = TypeVar("Target", bound=Described)
# From the source, its wanted contour, and the place in their steps of each output step.
Speak = Callable[[Speech, Tensor, Tensor], Tensor]


class Engine(ABC, Generic[Target]):
    """A model that can say one speaker's frames as another's."""

    runtime: Runtime

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def encode(self, speech: Samples) -> Voice: ...

    @abstractmethod
    def reads(self, voice: Voice) -> bool:
        """Whether it can do without encoding that again."""

    @abstractmethod
    def describe(self, voice: Voice) -> Target: ...

    @abstractmethod
    def analyse(self, audio: Tensor) -> Speech: ...

    @abstractmethod
    def method(self, controls: Controls, seconds: float) -> Method:
        """For a reference of this length. It refuses controls that it cannot follow."""

    @abstractmethod
    def speaker(self, mix: Sequence[tuple[Target, float]], controls: Controls) -> Speak: ...


def output_overlap(speed: float) -> int:
    """In frames."""
    return round(_OVERLAP / speed)


def at_places(rows: Tensor, places: Tensor) -> Tensor:
    """Interpolates along the first axis."""
    places = places.clamp(0, len(rows) - 1)
    below = places.long()
    above = (below + 1).clamp(max=len(rows) - 1)
    return torch.lerp(rows[below], rows[above], (places - below)[:, None].to(rows))


def _voiced_steps(speech: Speech) -> float:
    return float(speech.contour[:, 1].sum())


class Session:
    """Remembers the chunk with the most speech, to steady what it estimates of the speaker."""

    def __init__(
        self, engine: Engine[Any], mix: Sequence[tuple[Described, float]], controls: Controls
    ) -> None:
        self.engine, self.mix, self.controls = engine, mix, controls
        self.speak = engine.speaker(mix, controls)
        self.context: list[Speech] = []
        self.start = 0  # The next chunk's first frame.
        overlap = output_overlap(controls.speed) / _FRAME_RATE
        self.chunking = CHUNKS._replace(overlap=overlap, trim=CHUNKS.trim / controls.speed)

    @torch.no_grad()
    def __call__(self, samples: Samples) -> Samples:
        audio = torch.tensor(within_scale(samples)[None], device=self.engine.runtime.device)
        audio = loudness.centred(audio)
        chunk = self.engine.analyse(dynamics.levelled(audio)[0])
        source = Speech.joined([*self.context, chunk])
        octaves = source.contour[:, 0]
        moved = [(in_range(octaves, source.pitch, to.speech.pitch), w) for to, w in self.mix]
        contour = self.controls.contour(source.contour, moved)
        self.context = [max([*self.context, chunk], key=_voiced_steps)]
        if _voiced_steps(chunk) >= _ENOUGH_STEPS:  # Only its pitch needs steadying.
            source, contour = chunk, contour[-len(chunk.contour) :]
        steps, each = (x.to(audio.device) for x in self._places(len(samples)))
        made = self.speak(source, contour, steps + len(contour) - len(chunk.contour))
        # The nearest samples, since only their level is wanted.
        return dynamics.following(made[None, : len(each)], audio[:, each])[0].cpu().numpy()

    def _places(self, length: int) -> tuple[Tensor, Tensor]:
        """Where each step and each sample of the output lies in the chunk, on one time line."""
        speed, frames, start = self.controls.speed, -(-length // HOP), self.start
        self.start += frames - _OVERLAP
        first = round(start / speed)
        count = max(1, round(self.start / speed) + output_overlap(speed) - first)
        lead = first * speed - start
        steps = (torch.arange(2 * count) + 0.5) * speed - 0.5 + 2 * lead
        samples = max(1, count * HOP - round((frames * HOP - length) / speed))
        each = torch.arange(samples, dtype=torch.float64) * speed + lead * HOP
        return steps.clamp(0, 2 * frames - 1), each.long().clamp(0, length - 1)
