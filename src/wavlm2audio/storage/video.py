"""Copies a video's picture into a new file, untouched, beside new sound."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer

from wavlm2audio.errors import InputError
from wavlm2audio.storage import audio_reader
from wavlm2audio.storage.pipes import is_pipe
from wavlm2audio.storage.truncation import NO_OTHER_FILES

log = logging.getLogger(__name__)

SUFFIXES = ".mp4", ".mkv", ".mov", ".webm"


class Picture:
    def __init__(self, path: Path, container: InputContainer, sound_start: float) -> None:
        self.path, self.container = path, container
        self.streams = _moving(container)
        self._origin = (container.start_time or 0) / av.time_base
        self.sound_delay = sound_start - self._origin  # In seconds, after the file's start.
        self._packets: Iterator[Any] = (p for p in container.demux(*self.streams) if p.size)
        self._copies: dict[int, Any] = {}
        self._time = -float("inf")

    def add_to(self, output: OutputContainer) -> None:
        output.metadata.update(self.container.metadata)
        for stream in self.streams:
            try:
                copy = output.add_stream_from_template(stream, opaque=True)
            except ValueError as error:
                raise InputError(
                    f"{self.path}'s picture is {stream.codec_context.name}, which "
                    f"{output.format.name} cannot hold. Write .mkv."
                ) from error
            copy.metadata.update(stream.metadata)
            self._copies[stream.index] = copy
        if others := len(self.container.streams) - len(self.streams) - 1:
            log.info("%s: %d other tracks, such as subtitles, are left out.", self.path, others)

    def copy_until(self, output: OutputContainer, seconds: float) -> None:
        """In step with the sound, or the muxer would hold all of one in memory."""
        while self._time < seconds and (packet := next(self._packets, None)) is not None:
            shift = round(self._origin / packet.time_base)
            packet.pts, packet.dts = (
                t if t is None else t - shift for t in (packet.pts, packet.dts)
            )
            self._time = float((packet.dts or packet.pts or 0) * packet.time_base)
            packet.stream = self._copies[packet.stream.index]
            output.mux(packet)


def _moving(container: InputContainer) -> list[Any]:
    cover = av.stream.Disposition.attached_pic
    return [stream for stream in container.streams.video if not stream.disposition & cover]


@contextmanager
def picture_of(source: Path, suffix: str, track: int | None) -> Iterator[Picture | None]:
    """None unless the source has one, and an output with this suffix can."""
    if suffix.lower() not in SUFFIXES:
        yield None
        return
    if is_pipe(source):
        raise InputError(f"A {suffix} output reads its input twice, so that cannot be a pipe.")
    with audio_reader.opened(source, track) as (container, sound):
        first = next(container.decode(sound), None) if _moving(container) else None
    if first is None:
        yield None
        return
    with source.open("rb") as file, av.open(file, "r", options=NO_OTHER_FILES) as container:
        yield Picture(source, container, first.time or 0)
