"""Hidden states computed once and kept on disk, in shards that are read a crop at a time."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.torch import save

from wavlm2audio.progress import track
from wavlm2audio.storage.writing import atomic
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.pieces import RATES, Piece, as_pair
from wavlm2audio.training.recipe import Recipe

Rows = NDArray[np.float16]

_SHARD_PIECES = 32


def gigabytes(pieces: Sequence[Piece], layers: int, width: int) -> float:
    return (
        sum(piece.seconds for piece in pieces)
        * RATES.frames
        * (layers * width + RATES.output_hop)
        * 2
        / 1e9
    )


@dataclass(frozen=True)
class CacheWriter:
    folder: Path
    pieces: Sequence[Piece]
    extractor: Extractor
    recipe: Recipe

    def build(self, rank: int, processes: int, deadline: float) -> None:
        """Writes this process's missing shards, until the deadline."""
        starts = range(0, len(self.pieces), _SHARD_PIECES)
        mine = [s for s in starts[rank::processes] if not _shard(self.folder, s).exists()]
        for start in track(mine, "Encoding", visible=rank == 0):
            if start and time.monotonic() > deadline:
                break
            self._write(start)

    def _write(self, start: int) -> None:
        targets, states = [], []
        for index, piece in enumerate(self.pieces[start : start + _SHARD_PIECES], start):
            random = np.random.default_rng([self.recipe.seed, index])
            source, target = as_pair(piece.read(self.recipe, random), raw=self.extractor.raw)
            states.append(self.extractor(source).cpu())
            targets.append(target.half().view(-1, RATES.output_hop))
        tensors = {"audio": torch.cat(targets), "frames": torch.tensor(list(map(len, targets)))}
        for index, name in enumerate(self.extractor.names):
            tensors[name] = torch.cat([clip[index] for clip in states])
        with atomic(_shard(self.folder, start)) as scratch:
            scratch.write_bytes(save(tensors))


def _shard(folder: Path, piece: int) -> Path:
    return folder / f"{piece // _SHARD_PIECES:06}.safetensors"


def covered(folder: Path, pieces: int) -> int:
    """How many of the pieces the cache holds without a gap."""
    starts = range(0, pieces, _SHARD_PIECES)
    return next((start for start in starts if not _shard(folder, start).exists()), pieces)


class CacheReader:
    def __init__(self, folder: Path, pieces: int) -> None:
        self.folder = folder
        counts = []
        for start in range(0, pieces, _SHARD_PIECES):
            with safe_open(_shard(folder, start), "np") as shard:
                counts.append(shard.get_tensor("frames").copy())
        self.frames = np.concatenate(counts)
        self._offsets = np.concatenate([np.cumsum(count) - count for count in counts])

    def read(self, piece: int, start: int, frames: int, names: Sequence[str]) -> list[Rows]:
        """Up to `frames` rows of each named layer, or of "audio"."""
        first = int(self._offsets[piece]) + start
        rows = slice(first, first + min(frames, int(self.frames[piece]) - start))
        # Opened for each crop, so that the corpus never adds up in this process's memory.
        with safe_open(_shard(self.folder, piece), "np") as shard:
            return [shard.get_slice(name)[rows] for name in names]
