"""Decodes what FFmpeg can, as its own command does, and keeps count of the rest."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer

from wavlm2audio.errors import InputError
from wavlm2audio.storage import truncation
from wavlm2audio.storage.pipes import is_pipe

_JITTER = 0.05  # Seconds by which the clock of an intact file may jump.
_TAGS = b"ID3", b"TAG", b"APETAGEX"


class Decoder:
    def __init__(self, container: InputContainer, stream: AudioStream) -> None:
        self.container, self.stream = container, stream
        self.found = self.skipped = self.gaps = 0.0  # In seconds.
        # By track, in its own ticks: fractions of a second cost half as much as decoding does.
        self._reached: dict[int, int] = {}
        self.ended_badly, self._offset = False, 0

    def frames(self) -> Iterator[av.AudioFrame]:
        # With no length of its own, the track is judged by how far all of them reach.
        alone = self.stream.duration and self.container.format.name != "asf"
        origin = (self.stream.start_time or 0) if alone else 0
        expected, zeros = np.inf, 0.0
        for packet in self._packets([self.stream] if alone else []):
            if packet.pts:
                ticks, track = packet.pts + (packet.duration or 0) - origin, packet.stream_index
                self._reached[track] = max(self._reached.get(track, 0), ticks)
            if packet.stream is not self.stream:
                continue
            self._offset = max(self._offset, packet.pos or 0) + packet.size
            try:
                frames = packet.decode()
            except av.FFmpegError:
                zeros += self._skip(packet)
                continue
            if packet.size:  # Zeros are padding at either end, and a hole anywhere else.
                self.skipped += zeros * bool(self.found)
                zeros, self.ended_badly = 0, False
            for frame in frames:
                self.found += (seconds := frame.samples / frame.rate)
                if (time := frame.time) is not None:
                    self.gaps += time - expected if time - expected > _JITTER else 0
                    expected = time
                expected += seconds
                yield frame

    def _packets(self, streams: list[AudioStream]) -> Iterator["av.Packet[AudioStream]"]:
        try:
            yield from self.container.demux(*streams)  # type: ignore[misc]
        except av.InvalidDataError:
            self.ended_badly = True

    def _seconds(self, size: int) -> float:
        return 8 * size / (self.stream.codec_context.bit_rate or np.inf)

    def _skip(self, packet: "av.Packet[AudioStream]") -> float:
        """Returns the seconds that the zeros around it would hold."""
        self.ended_badly = True
        if (data := bytes(packet).strip(b"\0")).startswith(_TAGS):
            return 0
        if data:
            declared = float((packet.duration or 0) * (packet.time_base or 0))
            self.skipped += max(self._seconds(len(data)), declared)
        return self._seconds(packet.size - len(data))

    def lost_seconds(self, path: Path) -> float:
        """Raises if the file is truncated."""
        if self.container.format.name == "aac":  # Its demuxer passes over holes without a word.
            passed = self._seconds(max(0, (self.container.size or 0) - self._offset))
            self.skipped += passed * (passed > _JITTER)
        tracks = self.container.streams
        reached = (float(ticks * (tracks[i].time_base or 0)) for i, ticks in self._reached.items())
        end = max([self.found + self.skipped, *reached])
        if is_pipe(path):  # Its writer could not know the length.
            return self.gaps or self.skipped
        missing = truncation.missing_seconds(path, self.container, self.stream, end)
        # A FLAC cut on purpose keeps its old header, but ends on a whole frame. What was skipped
        # is only an estimate.
        on_purpose = self.container.format.name == "flac" and not self.ended_badly
        if missing > self.skipped / 2 and not on_purpose:
            raise InputError(f"the file is truncated, after {self.found:.2f} s")
        return (self.gaps or self.skipped) + missing
