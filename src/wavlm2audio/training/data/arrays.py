"""A folder of the user's own features, one array for each clip: their layout, rate and faults."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavlm2audio import audio, progress
from wavlm2audio.corpus import pairing
from wavlm2audio.corpus.clips import Clip
from wavlm2audio.errors import InputError
from wavlm2audio.model.config import (
    HIGHEST_FRAME_RATE,
    LOWEST_FRAME_RATE,
    MOST_UNITS,
    ArraysConfig,
)
from wavlm2audio.storage.feature_files import ARRAYS, map_array, time_first

log = logging.getLogger(__name__)

Shape = tuple[int, ...]
Floats = NDArray[np.float64]

_NAMED = 10
_MOST_VALUES = 16_384 * 50  # A second.
_SLACK_FRAMES, _SLACK_SECONDS = 3, 0.06  # An extractor's padding, and an MP3's.
_SAMPLE_RATES = 8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000
_HOPS = [odd << power for odd in (1, 3, 5, 15, 25, 75) for power in range(13)]
_USUAL_RATES = sorted({rate / hop for rate in _SAMPLE_RATES for hop in _HOPS})
_SIGNIFICANT = 2  # In squared frames, by which a free fit must beat the usual rates.


@dataclass(frozen=True)
class Survey:
    files: dict[str, Path]  # By clip.
    layout: ArraysConfig
    units: int | None

    def array(self, clip: Clip) -> NDArray[Any]:
        array = map_array(self.files[clip.name])
        return time_first(array, self.layout.shape, self.layout.time_axis)


def _refuse(problem: str, cases: Sequence[str], remedy: str = "") -> None:
    if cases:
        more = [f"and {len(cases) - _NAMED} more"] * (len(cases) > _NAMED)
        lines = "\n  ".join([f"{len(cases)} {problem}:", *cases[:_NAMED], *more])
        raise InputError(f"{lines}\n{remedy}".strip())


def find(folder: Path, clips: Sequence[Clip]) -> dict[str, Path]:
    files, spare = pairing.pair(clips, pairing.files(folder, ARRAYS))
    unpaired = f" {spare[0]} is named after no clip." if spare else ""
    _refuse(
        f"of {len(clips)} clips have no array in {folder}",
        [clip.name for clip in clips if clip.name not in files],
        "Each needs one .npy or .pt file, under its own relative path or its utterance's name, "
        f"as a/b.npy or b.npy for a/b.wav.{unpaired}",
    )
    if spare:
        log.info(
            "%d array(s), such as %s, have no clip or one that is kept out of training.",
            len(spare),
            spare[0],
        )
    return files


def survey(files: dict[str, Path], clips: Sequence[Clip], frame_rate: float | None) -> Survey:
    """Checks these clips' arrays against their audio."""
    shapes, seconds, discrete, highest = [], [], [], 0
    for clip in progress.track(clips, "Checking the features"):
        array = map_array(path := files[clip.name])
        if array.dtype.kind not in "fiu" or not array.size:
            raise InputError(f"{path} holds {array.size} values of type {array.dtype}.")
        discrete.append(array.dtype.kind != "f")
        if discrete[-1] and array.min() < 0:
            raise InputError(f"{path} holds the unit {array.min()}. Units count from 0.")
        highest = max(highest, int(array.max()) if discrete[-1] else 0)
        shapes.append(array.squeeze().shape)
        seconds.append(clip.duration())
    paths, units = [files[clip.name] for clip in clips], 2 * sum(discrete) > len(discrete)
    odd = [str(path) for path, kind in zip(paths, discrete, strict=True) if kind != units]
    _refuse(f"arrays hold {'floats' if units else 'integers'}, unlike the rest", odd)
    layout = _layout(paths, shapes, np.array(seconds), frame_rate)
    # Some of a codebook's last units may be too rare to be here.
    size = max(step * (highest // step + 1) for step in (64, 100)) if units else None
    if size and size * layout.width > MOST_UNITS:
        raise InputError(
            f"{layout.width} codebook(s) of {size} units are over {MOST_UNITS} in all."
        )
    found = Survey(files, layout, size)
    _check_lengths(found, clips, shapes, seconds)
    return found


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def _layout(
    paths: Sequence[Path], shapes: Sequence[Shape], seconds: Floats, rate: float | None
) -> ArraysConfig:
    """Time is the axis without which the arrays are alike."""
    counts = Counter((axis, _without(s, axis)) for s in shapes for axis in range(len(s)))
    most = max(counts.values(), default=0)
    choices = [choice for choice, count in counts.items() if count == most]
    if not choices or len(choices[0][1]) > 3:
        raise InputError(f"{paths[0]} is shaped {shapes[0]}, which is not frames of features.")
    axis, frame = choices[0]
    if len(choices) > 1:
        axis, frame = _among_equals(choices, Counter(shapes).most_common(1)[0][0], seconds, rate)
    pairs = zip(paths, shapes, strict=True)
    odd = [f"{path}: {s}" for path, s in pairs if frame not in (s, _without(s, axis))]
    wanted = ", ".join(map(str, [*frame[:axis], "frames", *frame[axis:]]))
    _refuse(f"arrays are not shaped ({wanted}), as the rest are", odd)
    frames = np.array([_frames(shape, axis, frame) for shape in shapes])
    if rate is None and _is_padded(frames, seconds):
        raise InputError(
            f"Every array has {frames[0]} frames, whatever its clip's length. If they are padded, "
            "as Whisper's are, give their --frame-rate."
        )
    rate = rate or _frame_rate(frames, seconds)
    if not LOWEST_FRAME_RATE <= rate <= HIGHEST_FRAME_RATE:
        raise InputError(
            f"The features have {rate:.4g} frames a second, and need {LOWEST_FRAME_RATE} to "
            f"{HIGHEST_FRAME_RATE}."
        )
    if math.prod(frame) * max(rate, 50) > _MOST_VALUES:
        raise InputError(f"Frames shaped {frame} are too wide. Choose fewer layers of them.")
    return ArraysConfig(frame_rate=rate, shape=frame, time_axis=axis)


def _frames(shape: Shape, axis: int, frame: Shape) -> int:
    return 1 if shape == frame else shape[axis]


def _is_padded(frames: NDArray[Any], seconds: Floats) -> bool:
    return not np.ptp(frames) and float(np.ptp(seconds)) > 1 / LOWEST_FRAME_RATE + _SLACK_SECONDS


def _among_equals(
    choices: Sequence[tuple[int, Shape]], shape: Shape, seconds: Floats, rate: float | None
) -> tuple[int, Shape]:
    """Every array has this shape, because they are padded or the clips are equally long."""
    if _is_padded(np.zeros(1), seconds):
        return max(choices, key=lambda choice: shape[choice[0]])
    rates = [shape[axis] / float(np.median(seconds)) for axis, _ in choices]
    if rate:
        return choices[int(np.abs(np.subtract(rates, rate)).argmin())]
    fitting = [
        i for i, r in enumerate(rates) if 0.9 * LOWEST_FRAME_RATE < r < 1.1 * HIGHEST_FRAME_RATE
    ]
    if len(fitting) > 1:
        either = " or ".join(f"{rates[index]:.4g}" for index in fitting)
        raise InputError(
            f"Every array is shaped {shape}, so they may have about {either} frames a second. "
            "Give --frame-rate."
        )
    return choices[fitting[0] if fitting else 0]


def _frame_rate(frames: NDArray[Any], seconds: Floats) -> float:
    """The usual rate that fits best, allowing for a frame or two of padding, unless none does."""

    def excess(rate: float) -> Floats:
        extra: Floats = frames - rate * seconds
        return extra - np.clip(np.median(extra), -2, 1.5)

    def cost(rate: float) -> float:
        padding = float(np.median(frames - rate * seconds))
        return float(np.minimum(excess(rate) ** 2, 4).sum()) + 0.01 * abs(padding - 0.25)

    rough = float(np.median(frames / seconds))
    free = min(np.linspace(0.9, 1.1, 201) * rough, key=cost)
    if (near := np.abs(excess(free)) < 2 + 0.001 * frames).any() and np.ptp(seconds[near]) > 0.5:
        free = np.polyfit(seconds[near], frames[near], 1)[0]
    usual = min(_nearest(_USUAL_RATES, rough), key=cost)
    return usual if cost(usual) < 1.2 * cost(free) + _SIGNIFICANT else round(float(free), 3)


def _nearest(rates: Iterable[float], rough: float) -> list[float]:
    return sorted(rates, key=lambda rate: abs(rate - rough))[:12]


def _check_lengths(
    found: Survey, clips: Sequence[Clip], shapes: Sequence[Shape], seconds: Sequence[float]
) -> None:
    layout, odd = found.layout, []
    frames = np.array([_frames(shape, layout.time_axis, layout.shape) for shape in shapes])
    padded, rate = _is_padded(frames, np.array(seconds)), layout.frame_rate

    def agrees(count: int, length: float) -> bool:
        extra = count / rate - length
        return (-extra if padded else abs(extra)) <= _SLACK_FRAMES / rate + _SLACK_SECONDS

    for clip, count, length in zip(clips, frames, seconds, strict=True):
        if not agrees(count, length):  # A header's length may be an estimate.
            length = sum(map(len, audio.stream(clip.path, rate=8000))) / 8000  # noqa: PLW2901
        if not agrees(count, length):
            odd.append(
                f"{found.files[clip.name]}: {count / rate:.2f} s, for {length:.2f} s of audio"
            )
    remedy = "Units must keep their repeats." if found.units else ""
    _refuse(f"arrays disagree with their clips at {rate:g} frames a second", odd, remedy)
