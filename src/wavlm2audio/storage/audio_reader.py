"""Reads audio files, through FFmpeg."""

import itertools
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import av
import numpy as np
import soxr
from av.audio.stream import AudioStream
from av.container import InputContainer

from wavlm2audio.dsp.waveform import (
    RATE,
    Samples,
    checked,
    mix_weights,
    running_mix_weights,
    to_mono,
)
from wavlm2audio.errors import InputError
from wavlm2audio.storage import pipes, truncation
from wavlm2audio.storage.decoding import Decoder

log = logging.getLogger(__name__)

# What is read from a folder. A file that is named is read whatever it ends in.
SUFFIXES = frozenset(
    f".{name}"
    for names in (
        "wav wave w64 rf64 bwf aif aiff aifc au snd caf sph nist ircam voc flac wv ape tta tak shn",
        "mp3 mp2 mp1 mpa mpga ogg oga opus spx aac adts m4a m4b m4r ac3 eac3 dts mpc wma weba mka",
        "amr awb gsm g722 dss qcp oma ra dsf dff mp4 m4v mov qt 3gp 3g2 3ga mkv webm avi wmv asf",
        "flv f4v f4a ts mts m2ts mpg mpeg vob ogv ogx mxf nut rm rmvb dv wtv",
    )
    for name in names.split()
)
_BLOCK, _HEAD_BLOCKS = 1 << 18, 8
_AUDIBLE_LOSS = 0.015  # In seconds.
_PREROLL = 0.5  # Seconds that a codec needs to settle after a seek.
# By default FFmpeg searches a WAV's samples for DTS or AC-3 for longer than it takes to read them.
_BRIEF_PROBE = {"max_probe_packets": "2"}
_DAMAGED = "not audio, or damaged or truncated"


class AudioError(InputError):
    """A file cannot be read as audio."""

    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@contextmanager
def opened(path: Path, track: int | None) -> Iterator[tuple[InputContainer, AudioStream]]:
    if not (path.is_file() or pipes.is_pipe(path)):
        raise AudioError(path, "there is no such file")
    if not pipes.is_pipe(path) and path.stat().st_size == 0:
        raise AudioError(path, "the file is empty")
    options = truncation.NO_OTHER_FILES | (_BRIEF_PROBE if path.suffix.lower() == ".wav" else {})
    try:
        with pipes.opened(path, "rb") as file, av.open(file, "r", options=options) as container:
            if not (tracks := container.streams.audio):
                raise AudioError(path, "the file holds no audio")
            if track is not None and not 1 <= track <= len(tracks):
                raise AudioError(path, f"its audio tracks are 1 to {len(tracks)}, not {track}")
            default = [t for t in tracks if t.disposition & av.stream.Disposition.default]
            stream = tracks[track - 1] if track else (default or tracks)[0]
            if stream.codec_context is None:
                raise AudioError(path, "FFmpeg has no decoder for its audio")
            yield container, stream
    except AudioError:
        raise
    except InputError as error:
        raise AudioError(path, str(error)) from error
    except (av.FFmpegError, OSError) as error:
        cause = "it cannot be read" if isinstance(error, PermissionError) else _DAMAGED
        raise AudioError(path, f"{cause} ({error.strerror})") from error


def duration(path: Path, track: int | None = None) -> float:
    """Seconds, from the header if it says. A browser's WebM does not."""
    with opened(path, track) as found:
        declared = truncation.declared_seconds(*found)
    return declared or sum(x.shape[1] / rate for x, rate in native_blocks(path, track=track))


def native_blocks(
    path: Path,
    start: float = 0,
    seconds: float | None = None,
    *,
    track: int | None = None,
    warn: bool = True,
) -> Iterator[tuple[Samples, int]]:
    """The file as stored: (channels, samples) blocks, each with the rate that it starts at."""
    with opened(path, track) as (container, audio):
        decoder, empty = Decoder(container, audio), True
        whole = not start and seconds is None
        for block in _planar(decoder.frames()) if whole else _part(decoder, start, seconds):
            empty = False
            yield block
        lost = decoder.lost_seconds(path) if whole else 0
        if empty:
            raise InputError(_DAMAGED if decoder.skipped else "it holds no samples")
        if warn and lost >= _AUDIBLE_LOSS:
            log.warning("Warning: %s: %.2f s of it is missing or cannot be decoded.", path, lost)


def _planar(frames: Iterator[av.AudioFrame]) -> Iterator[tuple[Samples, int]]:
    layout = None
    for _, run in itertools.groupby(frames, lambda f: (f.rate, f.layout.name, f.format.name)):
        converter = None
        for joined in itertools.chain(_joined(run), [None]):
            if joined and not converter:
                layout = layout or (joined.layout, joined.rate)
                converter = av.AudioResampler("fltp", *layout)
            for block in converter.resample(joined) if converter else ():
                planes = [np.frombuffer(p, np.float32, block.samples) for p in block.planes]  # type: ignore[call-overload]
                yield checked(np.stack(planes), block.rate), block.rate


def _part(decoder: Decoder, start: float, seconds: float | None) -> Iterator[tuple[Samples, int]]:
    """Cut to the sample, if the container's clock is that fine."""
    stream, frames = decoder.stream, decoder.frames()
    if not (first := next(frames, None)):
        return
    if start > _PREROLL and stream.time_base and first.time is not None:
        start += first.time
        decoder.container.seek(int((start - _PREROLL) / stream.time_base), stream=stream)
        if not (first := next(frames := decoder.frames(), None)):
            return
        start -= first.time or 0
    skip = max(0, round(start * first.rate))
    end = sys.maxsize if seconds is None else skip + round(seconds * first.rate)

    def needed(count: int) -> Iterator[av.AudioFrame]:
        for frame in itertools.chain([first], frames):
            yield frame
            if (count := count - frame.samples) <= 0:
                return

    for block, rate in _planar(needed(end)):
        if (kept := block[:, max(0, skip) : max(0, end)]).size:
            yield kept, rate
        skip, end = skip - block.shape[1], end - block.shape[1]


def _joined(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Converting a codec's own small frames one by one would take most of the time."""
    queue = av.AudioFifo()
    for frame in itertools.chain(frames, [None]):
        if frame is not None:
            frame.pts = None
            queue.write(frame)
        if (frame is None or queue.samples >= _BLOCK) and (joined := queue.read()):
            yield joined


class Recording:
    """A file or a pipe, or a part of one, opened to be read once."""

    def __init__(
        self,
        path: Path,
        start: float = 0,
        seconds: float | None = None,
        *,
        track: int | None = None,
    ) -> None:
        self._piped = pipes.is_pipe(path)
        self._native = partial(native_blocks, path, start, seconds, track=track)
        self._rest = self._native()
        self._head = list(itertools.islice(self._rest, 1 if self._piped else _HEAD_BLOCKS))
        self.rate = self._head[0][1]

    def _mixed(self) -> Iterator[Samples]:
        blocks: Iterator[Samples] = (block for block, _ in itertools.chain(self._head, self._rest))
        weights: Iterator[Samples | None] = itertools.repeat(None)
        if len(self._head[0][0]) > 1 and self._piped:
            blocks, ahead = itertools.tee(blocks)
            weights = running_mix_weights(ahead, self.rate)
        elif len(self._head[0][0]) > 1:  # The mix depends on all of it, so that is read twice.
            whole = self._head if len(self._head) < _HEAD_BLOCKS else self._native(warn=False)
            weights = itertools.repeat(mix_weights((x for x, _ in whole), self.rate))
        return map(to_mono, blocks, itertools.repeat(self.rate), weights)

    def mono(self, rate: int = RATE) -> Iterator[Samples]:
        if self.rate == rate:
            yield from self._mixed()
            return
        resampler = soxr.ResampleStream(self.rate, rate, 1)
        yield from map(resampler.resample_chunk, self._mixed())
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def stream(
    path: Path,
    start: float = 0,
    seconds: float | None = None,
    *,
    rate: int = RATE,
    track: int | None = None,
) -> Iterator[Samples]:
    """Mono blocks, in constant memory."""
    yield from Recording(path, start, seconds, track=track).mono(rate)


def read(
    path: Path | str,
    start: float = 0,
    seconds: float | None = None,
    *,
    rate: int = RATE,
    track: int | None = None,
) -> Samples:
    """A file's audio, as mono. Its tracks count from 1."""
    return np.concatenate(list(stream(Path(path), start, seconds, rate=rate, track=track)))
