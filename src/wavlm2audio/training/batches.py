"""Training batches. Each is a function of the seed and the step, so resuming needs no state."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wavlm2audio.config import FRAME_RATE
from wavlm2audio.nn.encoder import HOP
from wavlm2audio.training.cache import CacheReader, Rows
from wavlm2audio.training.frozen import Frozen
from wavlm2audio.training.pieces import Piece, as_pair
from wavlm2audio.training.recipe import Recipe


@dataclass(frozen=True)
class Batch:
    audio: Tensor  # (batch, samples): the target.
    inputs: Tensor  # Hidden states, (layers, batch, frames, width), or audio still to encode.
    # For the converter: the states of each crop's whole piece, and of its reference.
    contexts: Sequence[tuple[Tensor, Tensor]] = ()

    def states(self, frozen: Frozen) -> Tensor:
        return (
            frozen(self.inputs) if self.inputs.ndim == 2 else self.inputs.to(frozen.runtime.device)
        )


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
        return (self.plain(range(at, min(count, at + 16))) for at in range(0, count, 16))

    def batch(self, positions: range) -> Batch:
        return self.plain(positions)

    @abstractmethod
    def plain(self, positions: range) -> Batch: ...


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

    def plain(self, positions: range) -> Batch:
        crops = [self.crop(*self.draw(position)) for position in positions]
        audio, *states = (np.stack(rows) for rows in zip(*crops, strict=True))
        return Batch(torch.from_numpy(audio).flatten(1), torch.from_numpy(np.stack(states)))


class StreamedCrops(Crops):
    """Reads the audio itself. Each crop is encoded alone, as the paper's authors do."""

    def __init__(self, pieces: Sequence[Piece], recipe: Recipe) -> None:
        super().__init__(np.array([int(p.seconds * FRAME_RATE) for p in pieces]), recipe)
        self.pieces = pieces

    def plain(self, positions: range) -> Batch:
        size, pairs = self.recipe.crop_frames * HOP, []
        for piece, random in map(self.draw, positions):
            samples = self.pieces[piece].read(self.recipe.augmented, random)
            samples = samples[self.start(len(samples) // HOP, random) * HOP :][:size]
            pairs.append(as_pair(np.pad(samples, (0, size - len(samples)))))
        inputs, audio = (torch.from_numpy(np.stack(side)) for side in zip(*pairs, strict=True))
        return Batch(audio, inputs)
