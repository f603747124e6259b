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


@dataclass(frozen=True, eq=False)
class Features:
    """Index it to cut or stretch it, and the loudness follows its frames."""

    values: Values  # (frames, width)
    loudness: Values  # (frames,): the RMS of the chunk that each frame came from.
    origin: Origin | None  # None for a bare array, which does not say what made it.
    samples: int | None = None  # The audio's length, until the frames are cut or replaced.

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
        return Features(self.values[chosen], self.loudness[chosen], self.origin)

    def with_values(self, values: Any) -> "Features":
        """Edited or predicted values for the same frames."""
        return replace(self, values=to_numpy(values).astype(np.float32), samples=None)

    def save(self, path: Path | str) -> None:
        """Writes a bare array if the name ends in .npy, and a feature file otherwise."""
        with atomic(Path(path)) as scratch:
            feature_files.write(scratch, [self], Path(path))

    @classmethod
    def load(cls, path: Path | str) -> "Features":
        if feature_files.is_bare(path := Path(path)):
            values = np.array(feature_files.map_array(path), np.float32)
            return cls(values, np.full(values.shape[:1], REFERENCE, np.float32), None)
        file = feature_files.FeatureFile(path)
        return cls(*file.read(slice(None)), file.origin, file.samples)

    @classmethod
    def concatenate(cls, parts: Sequence["Features"]) -> "Features":
        """One after another, each with its own loudness. `a + b` does the same."""
        if not parts:
            raise InputError("There are no features to join.")
        origins = (part.origin for part in parts)
        kinds = {x and (x.encoder.fingerprint, *np.round(x.weights, 2)) for x in origins}
        if len(kinds) > 1 or len({part.shape[1] for part in parts}) > 1:
            raise InputError("Features from different models cannot be joined.")
        values = np.concatenate([part.values for part in parts])
        return cls(values, np.concatenate([part.loudness for part in parts]), parts[0].origin)

    def __add__(self, other: "Features") -> "Features":
        return self.concatenate([self, other]) if isinstance(other, Features) else NotImplemented
