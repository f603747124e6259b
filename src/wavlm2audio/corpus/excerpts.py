"""Clips that are not files of their own: a segment of a recording, or a row of a Parquet shard.

Each is given a file in a scratch folder, which is written only if something needs it.
"""

import shutil
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from wavlm2audio import extras
from wavlm2audio.dsp.waveform import RATE, Samples, resample, to_mono
from wavlm2audio.storage import audio_reader, audio_writer, writing
from wavlm2audio.storage.formats import reading
from wavlm2audio.storage.records import digest


@cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    """It is removed when this process ends."""
    return tempfile.TemporaryDirectory(prefix="wavlm2audio-")


@dataclass(frozen=True, slots=True)
class Excerpt(ABC):
    source: Path

    def place(self) -> Path:
        """Its file's name, which changes if its source does."""
        status = self.source.stat()
        stamp = digest([self.source, status.st_size, status.st_mtime_ns])
        return Path(_scratch().name, stamp, self._name())

    @abstractmethod
    def _name(self) -> str: ...

    @abstractmethod
    def write(self, path: Path) -> None: ...

    def file(self, path: Path) -> Path:
        if not path.exists():
            self.write(path)
        return path

    def read(self, path: Path, start: float, seconds: float | None, rate: int = RATE) -> Samples:
        return audio_reader.read(self.file(path), start, seconds, rate=rate)

    def neighbours(self) -> str:
        """Names the excerpts that are cheapest to take together, if there are such."""
        return ""


@dataclass(frozen=True, slots=True)
class Segment(Excerpt):
    start: float
    seconds: float | None  # None runs to the end.
    channel: int | None = None  # From 0. None mixes them.

    def _name(self) -> str:
        return f"{self.start}-{self.seconds}-{self.channel}.wav"

    def _native(self, start: float, seconds: float | None) -> tuple[Samples, int]:
        if self.seconds is not None:
            seconds = min(seconds or self.seconds, self.seconds - start)
        blocks = list(audio_reader.native_blocks(self.source, self.start + start, seconds))
        channels, rate = np.concatenate([block for block, _ in blocks], 1), blocks[0][1]
        if self.channel is None:
            return to_mono(channels, rate), rate
        if self.channel >= len(channels):
            raise audio_reader.AudioError(self.source, f"it has no channel {self.channel + 1}")
        return channels[self.channel], rate

    def write(self, path: Path) -> None:
        audio_writer.write(path, *self._native(0, None))

    def read(self, path: Path, start: float, seconds: float | None, rate: int = RATE) -> Samples:
        return resample(*self._native(start, seconds), rate)


@dataclass(frozen=True, slots=True)
class Row(Excerpt):
    column: str
    group: int
    index: int

    def _name(self) -> str:
        return f"{self.column}-{self.group}/{self.index}"

    def neighbours(self) -> str:
        return f"{self.source.name} {self.group}"

    def write(self, path: Path) -> None:
        """Parquet is read a group of rows at a time, so all of them are written."""
        with reading(self.source, "a Parquet file"):
            rows = parquet(self.source).read_row_group(self.group, [self.column])
        for index, cell in enumerate(rows[self.column].to_pylist()):
            content, name = (cell or {}).get("bytes"), (cell or {}).get("path") or ""
            with writing.atomic(path.with_name(str(index))) as file:
                if content is None and (linked := self.source.parent / name).is_file():
                    shutil.copyfile(linked, file)
                else:
                    file.write_bytes(content or b"")


def parquet(path: Path) -> Any:
    extras.require("parquet")
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(path)
