"""Features in memory: what `Vocoder.encode` gives and `Vocoder.decode` takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.waveform import to_numpy
from wavlm2audio.errors import InputError
from wavlm2audio.model.config import Origin
from wavlm2audio.storage import feature_files
from wavlm2audio.storage.feature_files import Values
from wavlm2audio.storage.writing import atomic


def _as_values(array: NDArray[Any]) -> Any:
    """Units stay integers, with an axis for their codebooks."""
    if array.dtype.kind in "iu":
        return array.astype(np.int64).reshape(len(array), *array.shape[1:] or [1])
    return array.astype(np.float32)


@dataclass(eq=False)
class Features:
    """Index it to cut or stretch it, and its loudness and pitch follow their frames."""

    values: Values  # (frames, width)
    loudness: Values  # (frames,): the RMS of the chunk that each frame came from.
    origin: Origin | None  # None for a bare array, which does not say what made it.
    samples: int | None = None  # The audio's length, until the frames are cut or replaced.
    pitch: Values | None = None  # (2 frames,): Hz every 10 ms, and 0 where unvoiced.

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "pitch" and value is not None:
            value = feature_files.checked_pitch(to_numpy(value).astype(np.float32))
            if value.shape != (2 * len(self),):
                raise InputError(
                    f"Pitch needs {2 * len(self)} values, two a frame, not {value.shape}."
                )
        super().__setattr__(name, value)

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or self.loudness.shape != self.values.shape[:1]:
            raise InputError(
                "Features need values shaped (frames, width) and a loudness for each frame, "
                f"not {self.values.shape} and {self.loudness.shape}."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        """With the next method, this lets `torch.as_tensor` take the values."""
        return np.require(self.values, requirements=["C", "W"]).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.values.__dlpack_device__()

    def __getitem__(self, frames: Any) -> "Features":
        chosen = np.atleast_1d(np.arange(len(self))[frames])
        pitch = None if self.pitch is None else self.pitch.reshape(-1, 2)[chosen].ravel()
        return Features(self.values[chosen], self.loudness[chosen], self.origin, None, pitch)

    def with_values(self, values: Any) -> "Features":
        """Edited or predicted values for the same frames."""
        return replace(self, values=_as_values(to_numpy(values)), samples=None)

    def save(self, path: Path | str) -> None:
        """Writes a bare array if the name ends in .npy, and a feature file otherwise."""
        with atomic(Path(path)) as scratch:
            feature_files.write(scratch, [self], Path(path).suffix)

    @classmethod
    def load(cls, path: Path | str) -> "Features":
        if feature_files.is_bare(path := Path(path)):
            values = _as_values(np.array(feature_files.map_array(path)))
            return cls(values, np.full(values.shape[:1], REFERENCE, np.float32), None)
        file = feature_files.FeatureFile(path)
        values, loudness, _ = file.read(slice(None))
        return cls(values, loudness, file.origin, file.samples, file.pitch)

    @classmethod
    def concatenate(cls, parts: Sequence["Features"]) -> "Features":
        """One after another, each with its own loudness. `a + b` does the same."""
        if not parts:
            raise InputError("There are no features to join.")
        origins = (part.origin for part in parts)
        kinds = {
            x and (x.encoder.fingerprint, x.codebook, *np.round(x.weights, 2)) for x in origins
        }
        if len(kinds) > 1 or len({part.shape[1] for part in parts}) > 1:
            raise InputError("Features from different models cannot be joined.")
        values = np.concatenate([part.values for part in parts])
        loudness = np.concatenate([part.loudness for part in parts])
        if 0 < len(tracks := [part.pitch for part in parts if part.pitch is not None]) < len(parts):
            raise InputError(
                "Some of the features have a pitch track. Give one to all, or to none."
            )
        return cls(
            values, loudness, parts[0].origin, None, np.concatenate(tracks) if tracks else None
        )

    def __add__(self, other: "Features") -> "Features":
        return self.concatenate([self, other]) if isinstance(other, Features) else NotImplemented
