"""Audio in and out. Inside the package it is always mono float32 at 16 kHz."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
import soxr
from av.audio.stream import AudioStream
from av.container import InputContainer
from numpy.typing import NDArray

from wavlm2audio.errors import InputError
from wavlm2audio.files import atomic

Samples = NDArray[np.float32]

RATE = 16_000
MIN_RATE, MAX_RATE = 4_000, 768_000
MAX_CHANNELS = 64

# Suffix: container, codec and bits a second.
FORMATS: dict[str, tuple[str, str, int | None]] = {
    ".wav": ("wav", "pcm_s16le", None),
    ".flac": ("flac", "flac", None),
    ".mp3": ("mp3", "libmp3lame", 96_000),
    ".ogg": ("ogg", "libopus", 64_000),
    ".opus": ("opus", "libopus", 64_000),
    ".m4a": ("ipod", "aac", 80_000),
    ".webm": ("webm", "libopus", 64_000),
}
SUFFIXES = frozenset(FORMATS) | {
    *(".wave", ".w64", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph", ".oga", ".aac"),
    *(".mp4", ".mov", ".3gp", ".amr", ".mka", ".weba", ".wma"),
}
# Playlists are left out, because they make FFmpeg open other files and addresses.
_CONTAINERS = "wav,w64,aiff,au,caf,nistsphere,flac,mp3,ogg,aac,mov,amr,matroska,asf"
_BLOCK = 1 << 18


class AudioError(InputError):
    """A file cannot be read as audio."""

    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, AudioStream]]:
    if not path.is_file():
        raise AudioError(path, "there is no such file")
    if path.stat().st_size == 0:
        raise AudioError(path, "the file is empty")
    options = {"format_whitelist": _CONTAINERS}
    try:
        with av.open(str(path.resolve()), options=options) as container:
            if not container.streams.audio:
                raise AudioError(path, "the file holds no audio")
            yield container, container.streams.audio[0]
    except av.FFmpegError as error:
        raise AudioError(path, f"not audio, or damaged ({error.strerror})") from error


def _declared_seconds(container: InputContainer, stream: AudioStream) -> float | None:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return container.duration / av.time_base if container.duration else None


def duration(path: Path) -> float:
    """Seconds, from the header if it says. A browser's WebM does not."""
    with _opened(path) as opened:
        declared = _declared_seconds(*opened)
    return declared or sum(len(block) for block in stream(path)) / RATE


def _is_truncated(path: Path, container: InputContainer, audio: AudioStream, found: float) -> bool:
    kind = container.format.name.split(",")[0]
    if kind == "wav":  # FFmpeg replaces a WAV's declared length with what it finds.
        with path.open("rb") as file:
            header = file.read(8)
        size = int.from_bytes(header[4:], "little")
        # Recorders that stream leave a huge placeholder there.
        return header[:4] == b"RIFF" and path.stat().st_size + 64 < size < 0x7FFF0000
    # Other lengths are guesses from the bit rate, or those of a video.
    exact = kind in ("flac", "mov", "aiff", "nistsphere") or (kind == "mp3" and audio.start_time)
    return bool(exact) and found < (_declared_seconds(container, audio) or 0) - 0.2


def native_blocks(
    path: Path, start: float = 0, seconds: float | None = None
) -> Iterator[tuple[Samples, int]]:
    """The file as stored: (channels, samples) blocks, each with the sample rate."""
    with _opened(path) as (container, audio):
        if start and audio.time_base:
            container.seek(int(start / audio.time_base), stream=audio)
        found = 0.0
        converter, queue, layout = av.AudioResampler("fltp"), av.AudioFifo(), None
        for frame in itertools.chain(container.decode(audio), [None]):
            if frame is not None:
                layout = layout or (frame.rate, frame.layout.nb_channels)
                if layout != (frame.rate, frame.layout.nb_channels):
                    raise AudioError(path, "its rate or channels change part-way")
                if start and (frame.time or 0) + frame.samples / frame.rate <= start:
                    continue
                frame.pts = None
                queue.write(frame)
                found += frame.samples / frame.rate
            last = frame is None or (seconds is not None and found >= seconds)
            if (last or queue.samples >= _BLOCK) and (joined := queue.read()):
                for block in converter.resample(joined):
                    planes = [np.frombuffer(p, np.float32, block.samples) for p in block.planes]  # type: ignore[call-overload]
                    yield _checked(np.stack(planes), block.rate, path), block.rate
            if last:
                break
        if not found:
            raise AudioError(path, "the file holds no samples")
        if not start and seconds is None and _is_truncated(path, container, audio, found):
            raise AudioError(path, f"the file is truncated, after {found:.2f} s")


def _checked(channels: Samples, rate: float, name: Path | str) -> Samples:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(name, f"a rate of {rate} Hz is outside {MIN_RATE} to {MAX_RATE}")
    if len(channels) > MAX_CHANNELS:
        raise AudioError(name, f"it has {len(channels)} channels, and the limit is {MAX_CHANNELS}")
    if not np.isfinite(channels).all():
        raise AudioError(name, "some samples are NaN or infinite")
    return channels


def _mix_weights(blocks: Iterable[Samples]) -> Samples:
    """An average that leaves out dead channels, and turns over those in opposite phase."""
    centred = (block - block.mean(1, keepdims=True) for block in blocks)
    covariance = np.array([np.einsum("it,jt->ij", x, x) for x in centred], np.float64).sum(0)
    power = covariance.diagonal()
    live = power >= power.max() * 1e-3
    first = live.argmax()
    opposed = covariance[first] < -0.3 * np.sqrt(power[first] * power)
    weights: Samples = (np.where(opposed, -1, 1) * live / live.sum()).astype(np.float32)
    return weights


def _mixed(channels: Samples, weights: Samples) -> Samples:
    mono: Samples = channels[0] if len(channels) == 1 else np.einsum("c,ct->t", weights, channels)
    return mono


def stream(path: Path, start: float = 0, seconds: float | None = None) -> Iterator[Samples]:
    """Mono blocks at 16 kHz, in constant memory. A part is cut to the codec's nearest frames."""
    blocks = native_blocks(path, start, seconds)
    head = list(itertools.islice(blocks, 8))
    first, rate = head[0]
    weights = np.ones(1, np.float32)
    if len(first) > 1:  # The mix depends on the whole file, so a long one is read twice.
        whole = head if len(head) < 8 else native_blocks(path, start, seconds)
        weights = _mix_weights(block for block, _ in whole)
    mono = (_mixed(block, weights) for block, _ in itertools.chain(head, blocks))
    if rate == RATE:
        yield from mono
        return
    resampler = soxr.ResampleStream(rate, RATE, 1)
    yield from map(resampler.resample_chunk, mono)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def read(path: Path | str, start: float = 0, seconds: float | None = None) -> Samples:
    """A file's audio, as mono at 16 kHz."""
    return np.concatenate(list(stream(Path(path), start, seconds)))


def to_numpy(values: Any) -> NDArray[Any]:
    """An array from an array, a list or a tensor on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values)


def from_array(audio: Any, sample_rate: float) -> Samples:
    """Mono at 16 kHz from (samples,), (channels, samples) or (samples, channels)."""
    values = to_numpy(audio)
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "fiu":
        raise InputError(
            "Audio must be numbers shaped (samples,) or (channels, samples), "
            f"not {values.dtype} shaped {values.shape}."
        )
    if values.dtype.kind != "f":
        span = np.iinfo(values.dtype)
        half = (span.max - span.min + 1) / 2
        values = (values - (span.min + half)) / half
    channels = np.atleast_2d(values).astype(np.float32, copy=False)
    channels = channels.T if len(channels) > channels.shape[1] else channels
    return from_channels(_checked(channels, sample_rate, "audio"), sample_rate)


def from_channels(channels: Samples, rate: float) -> Samples:
    mono = _mixed(channels, _mix_weights([channels])) if len(channels) > 1 else channels[0]
    return resample(np.ascontiguousarray(mono), rate)


def resample(samples: Samples, rate: float) -> Samples:
    result: Samples = samples if rate == RATE else soxr.resample(samples, rate, RATE)
    return result


def _with_whole_delay(packet: "av.Packet[AudioStream]") -> "av.Packet[AudioStream]":
    """FFmpeg spreads an MP3's delay over two packets but stores the first's, so speech lags."""
    delay = -(packet.pts or 0)
    of_mp3 = delay > 0 and packet.stream and packet.stream.name == "libmp3lame"
    if of_mp3 and (note := packet.get_sidedata("skip_samples")):
        note.update(delay.to_bytes(4, "little") + bytes(note)[4:])
        packet.set_sidedata(note)
    return packet


def encode(file: IO[bytes] | str, blocks: Iterable[Samples], suffix: str) -> None:
    """Writes blocks to a path or an open file, in the format of `suffix`."""
    kind, codec, bit_rate = FORMATS[suffix]
    with av.open(file, "w", format=kind, options={"fflags": "+bitexact"}) as container:
        options = {"b": str(bit_rate)} if bit_rate else {}
        output = container.add_stream(codec, RATE, options, layout="mono")
        assert isinstance(output, AudioStream)
        position = 0
        for block in filter(len, blocks):
            pcm = np.rint(block * 32768).clip(-32768, 32767).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
            frame.rate, frame.pts = RATE, position
            position += len(block)
            container.mux([*map(_with_whole_delay, output.encode(frame))])
        container.mux([*map(_with_whole_delay, output.encode(None))])


def write(path: Path | str, audio: Samples | Iterable[Samples]) -> None:
    """Saves 16 kHz audio, whole or in blocks, in the format that the suffix names."""
    path = Path(path)
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot write {path}. Choose from {', '.join(FORMATS)}.")
    with atomic(path) as scratch:
        blocks = [audio] if isinstance(audio, np.ndarray) else audio
        encode(str(scratch.absolute()), blocks, path.suffix.lower())
