"""Whether an audio file ends before it says it does."""

import struct
from pathlib import Path
from types import SimpleNamespace

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

NO_OTHER_FILES = {"protocol_whitelist": "none"}  # A playlist would open them, or addresses.
_SLACK_SECONDS = 0.2
_OGG_PAGE = 65_307  # At the most.


def declared_seconds(container: InputContainer, stream: AudioStream) -> float | None:
    """Of the track or, failing that, of the whole file. It may be a guess from the bit rate."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return container.duration / av.time_base if container.duration else None


def missing_seconds(
    path: Path, container: InputContainer, stream: AudioStream, end: float
) -> float:
    """How much the header promises past `end`. Infinite where it only shows that some is missing.

    For several formats FFmpeg replaces the declared length with what the file's size allows.
    """
    kind = container.format.name
    if kind == "ogg":
        return float("inf") if _ends_within_a_page(path) else 0
    declared = None
    if container.duration_estimation_method == "stream":
        declared = declared_seconds(container, stream)
    if kind in ("wav", "w64") and (rate := stream.codec_context.bit_rate):
        declared = max(declared or 0, end + 8 * _missing_bytes(path) / rate)
    elif kind == "caf":
        declared = max(declared or 0, stream.frames / stream.codec_context.sample_rate)
    elif kind in ("avi", "asf"):
        with path.open("rb") as file:
            pipe = SimpleNamespace(read=file.read)  # With no size to go by, it believes the header.
            with av.open(pipe, "r", options=NO_OTHER_FILES) as blind:
                declared = declared_seconds(blind, blind.streams[stream.index])  # type: ignore[arg-type]
    missing = (declared or 0) - end
    return missing if missing > _SLACK_SECONDS else 0


def _missing_bytes(path: Path) -> int:
    """Of a WAV or Wave64 file's data chunk."""
    with path.open("rb") as file:
        magic = file.read(4)
        if magic not in (b"RIFF", b"RIFX", b"riff"):
            return 0
        wide = magic == b"riff"
        header = struct.Struct("<4s12xQ" if wide else "<4sI" if magic == b"RIFF" else ">4sI")
        position = 40 if wide else 12
        while file.seek(position) and len(chunk := file.read(header.size)) == header.size:
            name, size = header.unpack(chunk)
            position += max(size, header.size) if wide else header.size + size
            if name == b"data":  # Programs that write to a pipe leave a huge placeholder there.
                unknown = size >= 1 << 62 or size & 0x7FFF0000 == 0x7FFF0000 or size == 1 << 31
                return 0 if unknown else position - path.stat().st_size
            position += -position % (8 if wide else 2)
    return 0


def _ends_within_a_page(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _OGG_PAGE))
        page = b"OggS\0" + file.read().rpartition(b"OggS\0")[2]
    return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
