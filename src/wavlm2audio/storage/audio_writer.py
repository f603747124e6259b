"""Writes audio files, through FFmpeg."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import av
from av.audio.stream import AudioStream

from wavlm2audio.dsp.waveform import RATE, Samples, from_array, to_pcm
from wavlm2audio.errors import InputError
from wavlm2audio.storage import pipes
from wavlm2audio.storage.video import Picture
from wavlm2audio.storage.writing import atomic

# Suffix: container, codec and bits a second at 16 kHz.
FORMATS: dict[str, tuple[str, str, int | None]] = {
    ".wav": ("wav", "pcm_s16le", None),
    ".flac": ("flac", "flac", None),
    ".mp3": ("mp3", "libmp3lame", 96_000),
    ".ogg": ("ogg", "libopus", 64_000),
    ".opus": ("opus", "libopus", 64_000),
    ".m4a": ("ipod", "aac", 80_000),
    ".webm": ("webm", "libopus", 64_000),
    ".mp4": ("mp4", "aac", 80_000),
    ".mov": ("mov", "aac", 80_000),
    ".mkv": ("matroska", "flac", None),
}
_MUST_SEEK = "ipod", "mp4", "mov"


def _with_whole_delay(packet: "av.Packet[AudioStream]") -> "av.Packet[AudioStream]":
    """FFmpeg spreads an MP3's delay over two packets but stores the first's, so speech lags."""
    delay = -(packet.pts or 0)
    of_mp3 = delay > 0 and packet.stream and packet.stream.name == "libmp3lame"
    if of_mp3 and (note := packet.get_sidedata("skip_samples")):
        note.update(delay.to_bytes(4, "little") + bytes(note)[4:])
        packet.set_sidedata(note)
    return packet


def encode(
    file: IO[bytes] | Path,
    blocks: Iterable[Samples],
    suffix: str,
    rate: int = RATE,
    picture: Picture | None = None,
) -> None:
    """Writes blocks to a path, a pipe or an open file, in the format of `suffix`."""
    kind, codec, bit_rate = FORMATS[suffix.lower()]
    # A WAV of over 4 GB needs RF64's header.
    options = {"fflags": "+bitexact"} | ({"rf64": "auto"} if kind == "wav" and rate > RATE else {})
    with ExitStack() as stack:
        if isinstance(file, Path) and pipes.is_pipe(file):
            if kind in _MUST_SEEK:
                raise InputError(f"A pipe cannot take {suffix}. Choose another --format.")
            file = stack.enter_context(pipes.opened(file, "wb"))
        place = str(file.absolute()) if isinstance(file, Path) else file
        container = stack.enter_context(av.open(place, "w", format=kind, options=options))
        if picture:
            picture.add_to(container)
        options = {"b": str(bit_rate * min(2, max(1, rate // RATE)))} if bit_rate else {}
        output = container.add_stream(codec, _nearest_rate(codec, rate), options, layout="mono")
        assert isinstance(output, AudioStream)
        position = first = round(picture.sound_delay * rate) if picture else 0
        for block in _shortened(blocks, rate):
            frame = av.AudioFrame.from_ndarray(to_pcm(block)[None], format="s16", layout="mono")
            frame.rate, frame.pts, frame.time_base = rate, position, Fraction(1, rate)
            position += len(block)
            if picture:
                picture.copy_until(container, position / rate)
            container.mux([*map(_with_whole_delay, output.encode(frame))])
        if position == first:
            raise InputError("There is no audio to write.")
        container.mux([*map(_with_whole_delay, output.encode(None))])
        if picture:
            picture.copy_until(container, math.inf)


def _shortened(blocks: Iterable[Samples], rate: int) -> Iterator[Samples]:
    return (block[at : at + 4 * rate] for block in blocks for at in range(0, len(block), 4 * rate))


def _nearest_rate(codec: str, rate: int) -> int:
    """Opus has no 44.1 kHz, for one. FFmpeg resamples to the next that the codec has."""
    rates = av.Codec(codec, "w").audio_rates or [rate]
    return min((other for other in rates if other >= rate), default=max(rates))


def check_name(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot write {path}. Choose from {', '.join(FORMATS)}.")


def write(path: Path | str, audio: Any, rate: int = RATE) -> None:
    """Saves audio as mono, in the format that the suffix names.

    It takes what `Vocoder.reconstruct` does, or an iterator of such blocks.
    """
    check_name(path := Path(path))
    parts = filter(len, audio) if isinstance(audio, Iterator) else [audio]
    with atomic(path) as scratch:
        encode(scratch, (from_array(part, rate, rate) for part in parts), path.suffix, rate)
