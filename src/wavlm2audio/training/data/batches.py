"""Training batches. Each is a function of the seed and the step, so resuming needs no state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wavlm2audio.training.data.cache import CacheReader, Rows
from wavlm2audio.training.recipe import Recipe


@dataclass(frozen=True)
class Batch:
    audio: Tensor  # (batch, samples): the target.
    states: Tensor  # (layers, batch, frames, width)
    gains: Tensor  # (batch, 1): under which losses compare each crop, so that quiet passages count.
    pitch: Tensor | None  # Tracked on each crop's whole piece.

    def to(self, device: torch.device) -> Self:
        tensors = vars(self).items()
        return replace(self, **{name: x.to(device) for name, x in tensors if x is not None})


class Crops(ABC):
    """An endless seeded sequence of crops. Each epoch visits every slot once, in a new order."""

    def __init__(self, frames: NDArray[np.int64], recipe: Recipe) -> None:
        self.recipe = recipe
        visits = np.maximum(1, frames // recipe.crop_frames) if recipe.epoch == "audio" else 1
        self._slots = np.repeat(np.arange(len(frames), dtype=np.int32), visits)
        self._order = lru_cache(2)(self._shuffled)

    def __len__(self) -> int:
        return len(self._slots)

    def _shuffled(self, epoch: int) -> NDArray[np.int32]:
        return np.random.default_rng([self.recipe.seed, 1, epoch]).permutation(self._slots)

    def draw(self, position: int) -> tuple[int, np.random.Generator]:
        """The piece at this place in the sequence, and its own random numbers."""
        epoch, slot = divmod(position, len(self))
        return int(self._order(epoch)[slot]), np.random.default_rng([self.recipe.seed, 2, position])

    def start(self, frames: int, random: np.random.Generator) -> int:
        """Crops overhang and are pushed back in, so that a clip's ends are seen as often."""
        crop = self.recipe.crop_frames
        start = int(random.integers(-crop // 3, max(0, frames - crop) + crop // 3))
        return max(0, min(start, frames - crop))

    def sample(self, frames: int) -> Iterator[Batch]:
        """The first crops, in small batches, to about that many frames."""
        count = min(frames // self.recipe.crop_frames + 1, len(self))
        return (self.read(range(at, min(count, at + 16)))() for at in range(0, count, 16))

    def in_hand(self) -> list[tuple[Tensor, Tensor]]:
        """The states and audio of a few minutes of whole pieces, if it has them in memory."""
        return []

    @abstractmethod
    def read(self, positions: range) -> Callable[[], Batch]:
        """Reads from disk, in any thread. The result runs the encoder, in the training thread."""


class CachedCrops(Crops):
    def __init__(self, cache: CacheReader, names: Sequence[str], recipe: Recipe) -> None:
        super().__init__(cache.frames, recipe)
        self.cache, self.names = cache, ["audio", *names]

    def crop(self, piece: int, random: np.random.Generator) -> list[Rows]:
        frames = self.recipe.crop_frames
        start = self.start(int(self.cache.frames[piece]), random)
        rows = self.cache.read(piece, start, frames, self.names)
        # A short clip repeats: zeros are not the features of silence.
        return rows if len(rows[0]) == frames else [r[np.arange(frames) % len(r)] for r in rows]

    def read(self, positions: range) -> Callable[[], Batch]:
        crops = [self.crop(*self.draw(position)) for position in positions]
        audio, *states = (np.stack(rows) for rows in zip(*crops, strict=True))
        target = torch.from_numpy(audio).flatten(1).float()
        batch = Batch(target, torch.from_numpy(np.stack(states)), torch.ones(1, 1), None)
        return lambda: batch
