"""Crops for the converter: each comes with a reference, cut from its speaker's other pieces."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from wavlm2audio.training.data.batches import Batch, CachedCrops
from wavlm2audio.training.data.cache import CacheReader
from wavlm2audio.training.data.pieces import RATES, Piece
from wavlm2audio.training.recipe import Recipe

_REFERENCE_SECONDS = 4, 50


class ReferencedCrops(CachedCrops):
    def __init__(
        self, cache: CacheReader, names: Sequence[str], recipe: Recipe, pieces: Sequence[Piece]
    ) -> None:
        super().__init__(cache, names, recipe)
        self.speakers = [piece.clip.speaker for piece in pieces[: len(cache.frames)]]
        self.pieces_of: defaultdict[str, list[int]] = defaultdict(list)
        for index, speaker in enumerate(self.speakers):
            self.pieces_of[speaker].append(index)

    def _states(self, pieces: Sequence[int], frames: int) -> Tensor:
        parts = []
        for piece in pieces:
            if frames > 0:
                parts.append(np.stack(self.cache.read(piece, 0, frames, self.names[1:])))
                frames -= parts[-1].shape[1]
        return torch.from_numpy(np.concatenate(parts, 1))

    def batch(self, positions: range) -> Batch:
        crops, contexts = super().batch(positions), []
        for piece, random in map(self.draw, positions):
            others = [other for other in self.pieces_of[self.speakers[piece]] if other != piece]
            order = random.permutation(others or [piece]).tolist()
            frames = int(RATES.frames * np.exp(random.uniform(*np.log(_REFERENCE_SECONDS))))
            whole = self._states([piece], int(self.cache.frames[piece]))
            contexts.append((whole, self._states(order, frames)))
        return Batch(crops.audio, crops.states, contexts)
