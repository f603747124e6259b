"""From a file, a pipe or a video to another, through a model: what every interface shares."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.inference.bandwidth import Widener, check_rate
from wavlm2audio.storage import audio_reader, audio_writer, video, writing

Rate = int | Literal["input"] | None
Stream = Callable[[Iterable[Samples]], Iterable[Samples]]


def _unwatched(blocks: Iterable[Samples]) -> Iterator[Samples]:
    return iter(blocks)


@dataclass(frozen=True)
class Speaking:
    model: Stream
    rate: Rate = None  # By default the model's own, or the input's for a video.
    track: int | None = None
    keeps_time: bool = True
    input_rate: int = RATE
    output_rate: int = RATE

    def __call__(self, source: Path, sink: Path, suffix: str, watch: Stream = _unwatched) -> None:
        """Writes to `sink` in the format of `suffix`. The input passes through `watch`."""
        with video.picture_of(source, suffix, self.track) as picture:
            if picture and not self.keeps_time:
                raise InputError("At another speed, the sound would leave the picture behind.")
            recording = audio_reader.Recording(source, track=self.track)
            rate = self.rate or ("input" if picture else None)
            widener = Widener(self.output_rate, recording.rate if rate == "input" else rate)
            made = widener.stream(self.model(watch(recording.mono(self.input_rate))))
            audio_writer.encode(sink, made, suffix, widener.rate, picture)

    def save(self, source: Path, target: Path) -> None:
        audio_writer.check_name(target)
        writing.protect([source], [target])
        with writing.atomic(target) as scratch:
            self(source, scratch, target.suffix)


def joined_at(rate: Rate, blocks: Iterable[Samples], own: int, given: float) -> Samples:
    """From blocks at a model's `own` rate, for an input that had the `given` one."""
    widener = Widener(own, round(given) if rate == "input" else rate)
    return np.concatenate(list(widener.stream(blocks)))


def without_input(rate: Rate) -> int | None:
    if rate == "input":
        raise InputError("Features have no rate of their own. Give a number, such as 48000.")
    return rate


def parse_rate(text: str | None) -> Rate:
    if text is None:
        return None
    if text.lower() == "input":
        return "input"
    return check_rate(int(text) if text.isdecimal() else text)
