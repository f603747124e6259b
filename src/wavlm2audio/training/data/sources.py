"""Where a run's crops come from: a rolling buffer of fresh speech, or a cache on disk."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from accelerate import PartialState

from wavlm2audio.storage.records import digest
from wavlm2audio.storage.writing import write_text
from wavlm2audio.training.data import cache
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.pieces import Piece
from wavlm2audio.training.data.window import Place
from wavlm2audio.training.recipe import Recipe

_MOST_WORKERS = 6


@dataclass(frozen=True)
class Source:
    recipe: Recipe
    pieces: Sequence[Piece]
    extractor: Extractor  # It fills the cache, and may give more layers than the run reads.
    root: Path
    world: PartialState
    deadline: float

    @property
    def place(self) -> Place:
        """On a processor, workers would only take cores from the training."""
        world, workers = self.world, self.recipe.workers
        if workers is None:
            cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
            on_cpu = self.extractor.runtime.device.type == "cpu"
            workers = 0 if on_cpu else max(0, min(_MOST_WORKERS, cores - 1))
        return Place(world.process_index, world.num_processes, workers)

    @property
    def gigabytes(self) -> float:
        return cache.gigabytes(self.pieces, len(self.extractor.names), self.extractor.width)

    def cached(self) -> cache.CacheReader:
        """As much as fits in `cache_gigabytes`, and is encoded by the deadline."""
        recipe, world = self.recipe, self.world
        share = min(1, recipe.cache_gigabytes / self.gigabytes)
        pieces = self.pieces[: max(1, int(len(self.pieces) * share))]
        stamps = ((piece, piece.clip.path.stat()) for piece in pieces)
        contents = [(p.clip.name, p.start, s.st_size, s.st_mtime_ns) for p, s in stamps]
        augmentation = recipe.augmented, recipe.degraded, recipe.seed
        folder = self.root / digest([self.extractor.identity(), contents, augmentation])
        complete = folder / "pieces.txt"
        world.wait_for_everyone()
        if not complete.exists():
            writer = cache.CacheWriter(folder, pieces, self.extractor, recipe)
            writer.build(world.process_index, world.num_processes, self.deadline)
        world.wait_for_everyone()
        if world.is_main_process and not complete.exists():
            write_text(complete, str(cache.covered(folder, len(pieces))))
        world.wait_for_everyone()
        return cache.CacheReader(folder, int(complete.read_text()))
