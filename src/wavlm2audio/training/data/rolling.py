"""Endless fresh speech: crops from a window that moves through the corpus, again and again.

Each piece is augmented anew when the window reaches it, and encoded once while it is inside.
Which piece a crop comes from depends on its position alone, so a resumed run needs no state.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wavlm2audio.dsp.waveform import Samples
from wavlm2audio.training.data.batches import Batch, Crops
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.pieces import RATES, Piece, as_pair
from wavlm2audio.training.recipe import Recipe

_PASSAGE_FRAMES = 40  # On each side of a crop: longer than a pause within a sentence.
_MOST_BOOST = 50


class _Fresh:
    def __init__(self, samples: Samples, extractor: Extractor, end: float) -> None:
        self.source, target = as_pair(samples)
        self.target = target.view(-1, RATES.output_hop)
        self.levels = self.target.std(1)
        self.extractor, self.end = extractor, end

    @cached_property
    def states(self) -> Tensor:
        return self.extractor(self.source)

    def boost(self, start: int, frames: int) -> float:
        """The gain that brings a quiet passage near the piece's loudest."""
        passage = self.levels[max(0, start - _PASSAGE_FRAMES) : start + frames + _PASSAGE_FRAMES]
        return float((self.levels.max() / (2 * passage.max() + 1e-9)).clamp(1, _MOST_BOOST))


class RollingCrops(Crops):
    def __init__(
        self,
        pieces: Sequence[Piece],
        extractor: Extractor,
        recipe: Recipe,
        rank: int,
        processes: int,
    ) -> None:
        self._seconds = np.array([max(piece.seconds, 1 / RATES.frames) for piece in pieces])
        super().__init__((self._seconds * RATES.frames).astype(np.int64), recipe)
        self.pieces, self.extractor, self.rank = pieces, extractor, rank
        self._total = float(self._seconds.sum())
        self._window = min(60 * recipe.buffer_minutes, self._total)
        # Each process has its own window, in its own part of the corpus.
        self._origin = self._total * rank / processes
        self._stride = recipe.crop_frames / RATES.frames / recipe.reuse / processes
        self._lap = lru_cache(2)(self._ordered)
        self._held: dict[tuple[int, int], _Fresh] = {}

    def _ordered(self, lap: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The pieces' order on this pass through the corpus, and the time at which each ends."""
        order = np.random.default_rng([self.recipe.seed, 3, lap]).permutation(len(self.pieces))
        return order, lap * self._total + self._seconds[order].cumsum()

    def _at(self, time: float) -> _Fresh:
        order, ends = self._lap(lap := int(time // self._total))
        place = min(int(ends.searchsorted(time)), len(ends) - 1)
        if (lap, place) not in self._held:
            random = np.random.default_rng([self.recipe.seed, 4, self.rank, lap, place])
            samples = self.pieces[order[place]].read(self.recipe, random)
            self._held[lap, place] = _Fresh(samples, self.extractor, ends[place])
        return self._held[lap, place]

    def read(self, positions: range) -> Callable[[], Batch]:
        rear = self._origin + positions.start * self._stride
        self._held = {key: fresh for key, fresh in self._held.items() if fresh.end >= rear}
        frames, chosen = self.recipe.crop_frames, []
        for position in positions:
            random = np.random.default_rng([self.recipe.seed, 2, position])
            fresh = self._at(rear + self._window * random.random())
            chosen.append((fresh, self.start(len(fresh.target), random)))

        def encode() -> Batch:
            # A short clip repeats: zeros are not the features of silence.
            rows = [(f, (start + torch.arange(frames)) % len(f.target)) for f, start in chosen]
            boosts = torch.tensor([[fresh.boost(start, frames)] for fresh, start in chosen])
            return Batch(
                torch.stack([fresh.target[each].flatten() for fresh, each in rows]),
                torch.stack([fresh.states[:, each] for fresh, each in rows], 1),
                gains=boosts if self.recipe.degraded else torch.ones(1, 1),
            )

        return encode
