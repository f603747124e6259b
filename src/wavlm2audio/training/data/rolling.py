"""Endless fresh speech for a vocoder: each piece is encoded once while it is inside the window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wavlm2audio.dsp.pitch import track_hertz
from wavlm2audio.dsp.waveform import Samples
from wavlm2audio.training.data.batches import Batch, Crops
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.pieces import RATES, Piece, as_pair
from wavlm2audio.training.data.window import Place, Window
from wavlm2audio.training.recipe import Recipe

_PASSAGE_FRAMES = 40  # On each side of a crop: longer than a pause within a sentence.
_MOST_BOOST = 50


@dataclass
class _Fresh:
    source: Samples
    target: Samples  # (frames, hop)
    pitch: Samples  # (frames, 2), or no columns if it is not wanted.
    levels: Samples
    states: Tensor | None = None

    def boost(self, start: int, frames: int) -> float:
        """The gain that brings a quiet passage near the piece's loudest."""
        passage = self.levels[max(0, start - _PASSAGE_FRAMES) : start + frames + _PASSAGE_FRAMES]
        return min(max(float(self.levels.max() / (2 * passage.max() + 1e-9)), 1), _MOST_BOOST)

    def rows(self, start: int, frames: int) -> slice | np.ndarray:
        """A short clip repeats: zeros are not the features of silence."""
        whole = start + frames <= len(self.target)
        return slice(start, start + frames) if whole else np.arange(frames) % len(self.target)


def _read(
    pieces: Sequence[Piece], recipe: Recipe, tracked: bool, index: int, random: Generator
) -> _Fresh:
    source, target = as_pair(pieces[index].read(recipe, random))
    frames = target.view(-1, RATES.output_hop).numpy()
    pitch = track_hertz(target[None]).view(-1, 2).numpy() if tracked else frames[:, :0]
    return _Fresh(source.numpy(), frames, pitch, frames.std(1))


class RollingCrops(Crops):
    def __init__(
        self,
        pieces: Sequence[Piece],
        extractor: Extractor,
        recipe: Recipe,
        place: Place,
        *,
        tracked: bool = False,
    ) -> None:
        seconds = np.array([piece.seconds for piece in pieces])
        super().__init__((seconds * RATES.frames).astype(np.int64), recipe)
        self.extractor, self.tracked = extractor, tracked
        read = partial(_read, pieces, recipe, tracked)
        self.window = Window(read, seconds.tolist(), recipe, place)

    def _states(self, fresh: _Fresh) -> Tensor:
        if fresh.states is None:
            fresh.states = self.extractor(torch.from_numpy(fresh.source))
        return fresh.states

    def read(self, positions: range) -> Callable[[], Batch]:
        frames = self.recipe.crop_frames
        starts = [(f, self.start(len(f.target), r)) for f, r in self.window.draw(positions)]
        crops = [(fresh, fresh.rows(start, frames)) for fresh, start in starts]
        audio = torch.from_numpy(np.stack([fresh.target[rows] for fresh, rows in crops]))
        pitch = torch.from_numpy(np.stack([fresh.pitch[rows] for fresh, rows in crops]))
        boosts = torch.tensor([[fresh.boost(start, frames)] for fresh, start in starts])
        return lambda: Batch(
            audio.flatten(1),
            torch.stack([self._states(fresh)[:, rows] for fresh, rows in crops], 1),
            boosts if self.recipe.degraded else torch.ones(1, 1),
            pitch.flatten(1) if self.tracked else None,
        )
