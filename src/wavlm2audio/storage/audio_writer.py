"""Writes audio files, through FFmpeg."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import av
from av.audio.stream import AudioStream

from wavlm2audio.dsp.waveform import RATE, Samples, from_array, to_pcm
from wavlm2audio.errors import InputError
from wavlm2audio.storage.writing import atomic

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


def _with_whole_delay(packet: "av.Packet[AudioStream]") -> "av.Packet[AudioStream]":
    """FFmpeg spreads an MP3's delay over two packets but stores the first's, so speech lags."""
    delay = -(packet.pts or 0)
    of_mp3 = delay > 0 and packet.stream and packet.stream.name == "libmp3lame"
    if of_mp3 and (note := packet.get_sidedata("skip_samples")):
        note.update(delay.to_bytes(4, "little") + bytes(note)[4:])
        packet.set_sidedata(note)
    return packet


def encode(
    file: IO[bytes] | Path, blocks: Iterable[Samples], suffix: str, rate: int = RATE
) -> None:
    """Writes blocks to a path or an open file, in the format of `suffix`."""
    kind, codec, bit_rate = FORMATS[suffix.lower()]
    place = str(file.absolute()) if isinstance(file, Path) else file
    with av.open(place, "w", format=kind, options={"fflags": "+bitexact"}) as container:
        options = {"b": str(bit_rate)} if bit_rate else {}
        output = container.add_stream(codec, rate, options, layout="mono")
        assert isinstance(output, AudioStream)
        position = 0
        for block in filter(len, blocks):
            frame = av.AudioFrame.from_ndarray(to_pcm(block)[None], format="s16", layout="mono")
            frame.rate, frame.pts = rate, position
            position += len(block)
            container.mux([*map(_with_whole_delay, output.encode(frame))])
        if not position:
            raise InputError("There is no audio to write.")
        container.mux([*map(_with_whole_delay, output.encode(None))])


def write(path: Path | str, audio: Any, rate: int = RATE) -> None:
    """Saves audio as mono, in the format that the suffix names.

    It takes what `Vocoder.reconstruct` does, or an iterator of such blocks.
    """
    path = Path(path)
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot write {path}. Choose from {', '.join(FORMATS)}.")
    parts = filter(len, audio) if isinstance(audio, Iterator) else [audio]
    with atomic(path) as scratch:
        encode(scratch, (from_array(part, rate, rate) for part in parts), path.suffix, rate)
