"""Features in memory: what `Vocoder.encode` gives and `Vocoder.decode` takes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wavlm2audio.audio import to_numpy
from wavlm2audio.chunks import Block
from wavlm2audio.config import EncoderConfig, Settings
from wavlm2audio.errors import InputError


class Origin(Settings):
    """The encoder, layers and fusion weights that made some features."""

    encoder: EncoderConfig
    weights: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Features:
    """50 frames a second. Index it to cut or stretch it, and the loudness follows its frames."""

    values: Block  # (frames, width)
    loudness: Block  # (frames,): the RMS of the chunk that each frame came from.
    origin: Origin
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

    def __getitem__(self, frames: Any) -> "Features":
        chosen = np.atleast_1d(np.arange(len(self))[frames])
        return Features(self.values[chosen], self.loudness[chosen], self.origin)

    def with_values(self, values: Any) -> "Features":
        """Edited or predicted values for the same frames."""
        return replace(self, values=to_numpy(values).astype(np.float32), samples=None)

    def save(self, path: Path | str) -> None:
        """Writes a bare array if the name ends in .npy, and a feature file otherwise."""
        from wavlm2audio import feature_files

        feature_files.write(Path(path), [self])

    @classmethod
    def load(cls, path: Path | str) -> "Features":
        from wavlm2audio import feature_files

        return feature_files.FeatureFile(Path(path)).read(slice(None))


def concatenate(parts: list[Features]) -> Features:
    """Joins the blocks of one recording. The last one knows the length."""
    values = np.concatenate([part.values for part in parts])
    loudness = np.concatenate([part.loudness for part in parts])
    return Features(values, loudness, parts[0].origin, parts[-1].samples)
