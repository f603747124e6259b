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
from wavlm2audio.training.data.pieces import RATES, Piece, as_pair
from wavlm2audio.training.data.sources import Source
from wavlm2audio.training.data.window import Window
from wavlm2audio.training.recipe import Recipe

_PASSAGE_FRAMES = 40  # On each side of a crop: longer than a pause within a sentence.
_MOST_BOOST = 50
_IN_HAND_FRAMES = 12_000


@dataclass
class Fresh:
    source: Samples  # What gives its states.
    target: Samples  # (frames, hop)
    pitch: Samples  # (frames, 2), or no columns if it is not wanted.
    levels: Samples
    gain: float = 1  # That brings the target to the reference level.
    states: Tensor | None = None

    @classmethod
    def of(cls, source: Tensor, target: Tensor, *, tracked: bool) -> "Fresh":
        frames = target.view(-1, RATES.output_hop).numpy()
        pitch = track_hertz(target[None]).view(-1, 2).numpy() if tracked else frames[:, :0]
        return cls(source.numpy(), frames, pitch, frames.std(1))

    def boost(self, start: int, frames: int) -> float:
        """The gain that brings a quiet passage near the piece's loudest."""
        passage = self.levels[max(0, start - _PASSAGE_FRAMES) : start + frames + _PASSAGE_FRAMES]
        return min(max(float(self.levels.max() / (2 * passage.max() + 1e-9)), 1), _MOST_BOOST)

    def rows(self, start: int, frames: int) -> slice | np.ndarray:
        """A short clip repeats: zeros are not the features of silence."""
        whole = start + frames <= len(self.target)
        return slice(start, start + frames) if whole else np.arange(frames) % len(self.target)


def read_audio(
    recipe: Recipe, piece: Piece, random: Generator, *, raw: bool, tracked: bool
) -> Fresh:
    return Fresh.of(*as_pair(piece.read(recipe, random), raw=raw), tracked=tracked)


Read = Callable[[Piece, Generator], Fresh]


def _read(read: Read, pieces: Sequence[Piece], index: int, random: Generator) -> Fresh:
    return read(pieces[index], random)


class RollingCrops(Crops):
    def __init__(self, source: Source, read: Read, extractor: Callable[[Tensor], Tensor]) -> None:
        """`read` may run in another process, and `extractor` runs in the training thread."""
        seconds = np.array([piece.seconds for piece in source.pieces])
        super().__init__((seconds * RATES.frames).astype(np.int64), source.recipe)
        self.extractor, numbered = extractor, partial(_read, read, source.pieces)
        self.window = Window(numbered, seconds.tolist(), self.recipe, source.place)

    def _states(self, fresh: Fresh) -> Tensor:
        if fresh.states is None:
            fresh.states = self.extractor(torch.from_numpy(fresh.source))
        return fresh.states

    def in_hand(self) -> list[tuple[Tensor, Tensor]]:
        encoded = [fresh for fresh in self.window.held() if fresh.states is not None]
        count = np.searchsorted(np.cumsum([len(f.target) for f in encoded]), _IN_HAND_FRAMES) + 1
        return [(self._states(f), torch.from_numpy(f.target).flatten()) for f in encoded[:count]]

    def read(self, positions: range) -> Callable[[], Batch]:
        frames = self.recipe.crop_frames
        starts = [(f, self.start(len(f.target), r)) for f, r in self.window.draw(positions)]
        crops = [(fresh, fresh.rows(start, frames)) for fresh, start in starts]
        audio = torch.from_numpy(np.stack([fresh.target[rows] for fresh, rows in crops]))
        pitch = torch.from_numpy(np.stack([fresh.pitch[rows] for fresh, rows in crops]))
        boosted = bool(self.recipe.degraded)
        gains = [[f.gain * (f.boost(start, frames) if boosted else 1)] for f, start in starts]
        return lambda: Batch(
            audio.flatten(1),
            torch.stack([self._states(fresh)[:, rows] for fresh, rows in crops], 1),
            torch.tensor(gains, dtype=torch.float32),
            pitch.flatten(1) if pitch.numel() else None,
        )
