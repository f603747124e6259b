"""Cleaning steps 1 to 4, for one recording."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from pathlib import Path

import numpy as np

from wavlm2audio import audio
from wavlm2audio.corpus import checks
from wavlm2audio.dsp import levels
from wavlm2audio.dsp.levels import frame_levels
from wavlm2audio.dsp.waveform import RATE, Samples, resample, to_mono
from wavlm2audio.errors import InputError
from wavlm2audio.storage.audio_reader import AudioError, native_blocks

LONGEST = 600
_TICKS = 50  # Pauses are looked for at this many places a second.
_PAUSE_TICKS = 15


@dataclass(frozen=True)
class Thresholds:
    min_seconds: float = 1
    max_seconds: float = 20
    max_silence: float = 0.5
    max_clipped: float = 0.001
    min_snr: float = 20
    segment: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.min_seconds < self.max_seconds <= LONGEST or self.max_seconds < 1:
            raise InputError(
                f"The longest duration must be over the shortest, and 1 to {LONGEST} s."
            )
        if not (0 <= self.max_silence <= 1 and 0 <= self.max_clipped <= 1):
            raise InputError("The limits on silence and clipping are shares, from 0 to 1.")

    def __str__(self) -> str:
        """As a ledger keeps them."""
        return " ".join(repr(float(value)).removesuffix(".0") for value in astuple(self))

    @classmethod
    def ending(cls, text: str) -> "Thresholds":
        shortest, longest, silence, clipped, snr, segment = map(float, text.split()[-6:])
        return cls(shortest, longest, silence, clipped, snr, bool(segment))


@dataclass
class Outcome:
    """A recording, or one segment of it. It is kept unless it has a reason."""

    start: float = 0
    seconds: float = 0
    reason: str = ""
    detail: str = ""
    path: str = ""
    measures: dict[str, float] = field(default_factory=dict)


def clip_path(name: str, segment: int | None) -> str:
    return f"{name}.flac" if segment is None else f"{name}.parts/{segment:05}.flac"


def clean_recording(source: Path, folder: Path, name: str, limits: Thresholds) -> list[Outcome]:
    """Writes what it keeps under `folder`, as `name`.flac or in the folder `name`.parts."""
    if not source.is_file():
        return [Outcome(reason="missing", detail="there is no such file")]
    outcomes: list[Outcome] = []
    try:
        for start, channels, rate, whole in _segments(source, limits):
            if not (whole or limits.segment):
                seconds = max(audio.duration(source), channels.shape[1] / rate)
                return [Outcome(0, seconds, "too_long", f"{seconds:.1f} s")]
            outcome, samples = _judge(channels, rate, limits)
            outcome.start = start
            if not outcome.reason:
                outcome.path = clip_path(name, None if whole else len(outcomes))
                audio.write(folder / outcome.path, levels.normalise_peak(samples))
            outcomes.append(outcome)
    except AudioError as error:
        for outcome in outcomes:
            if outcome.path:
                (folder / outcome.path).unlink()
        return [Outcome(reason="unreadable", detail=error.reason)]
    return outcomes


def _judge(channels: Samples, rate: int, limits: Thresholds) -> tuple[Outcome, Samples]:
    seconds, samples = channels.shape[1] / rate, resample(to_mono(channels, rate), rate)
    if seconds < limits.min_seconds or len(samples) < RATE // 20:
        return Outcome(0, seconds, "too_short", f"{seconds:.2f} s"), samples
    silence, snr = checks.silent_share(samples), checks.signal_to_noise(samples)
    clipped = checks.clipped_share(channels)  # Resampling would round the flat tops off.
    faults = [
        (silence > limits.max_silence, "silence", f"{silence:.0%} silent"),
        (clipped > limits.max_clipped, "clipped", f"{clipped:.2%} of samples"),
        (snr < limits.min_snr, "noisy", f"signal-to-noise ratio of {snr:.1f} dB"),
    ]
    reason, detail = next(((reason, detail) for found, reason, detail in faults if found), ("", ""))
    measures = {"silence": silence, "clipped": clipped, "snr": snr}
    return Outcome(0, seconds, reason, detail, measures=measures), samples - samples.mean()


def _segments(source: Path, limits: Thresholds) -> Iterator[tuple[float, Samples, int, bool]]:
    """Each segment's start, channels and rate, and whether it is the whole recording."""
    blocks: list[Samples] = []
    position = 0
    for block, rate in native_blocks(source):
        blocks.append(block)
        longest = int(limits.max_seconds * rate)
        while sum(block.shape[1] for block in blocks) > longest:
            pending = np.concatenate(blocks, 1)
            latest = min(longest, pending.shape[1] - int(limits.min_seconds * rate))
            cut = _best_pause(pending[:, : max(latest, longest // 2)], rate)
            yield position / rate, pending[:, :cut], rate, False
            blocks, position = [pending[:, cut:]], position + cut
    yield position / rate, np.concatenate(blocks, 1), rate, not position


def _best_pause(channels: Samples, rate: int) -> int:
    """The middle of the quietest 0.3 s in the last two thirds."""
    tick = rate // _TICKS
    levels = np.max([frame_levels(channel, tick) for channel in channels], axis=0)
    loudness_around = np.convolve(
        levels.clip(min=levels.max() - 70), np.ones(_PAUSE_TICKS), "valid"
    )
    first = len(loudness_around) // 3
    return (first + int(loudness_around[first:].argmin()) + _PAUSE_TICKS // 2) * tick
