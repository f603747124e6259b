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
class CachePlace:
    """Where features are kept. Runs on different layers share one cache of all of `layers`."""

    folder: Path
    layers: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Source:
    recipe: Recipe
    pieces: Sequence[Piece]
    cache_place: CachePlace
    world: PartialState
    deadline: float

    @property
    def place(self) -> Place:
        """On a processor, workers would only take cores from the training."""
        world, workers = self.world, self.recipe.workers
        if workers is None:
            cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
            on_cpu = world.device.type == "cpu"
            workers = 0 if on_cpu else max(0, min(_MOST_WORKERS, cores - 1))
        return Place(world.process_index, world.num_processes, workers)

    def gigabytes(self, extractor: Extractor) -> float:
        return cache.gigabytes(self.pieces, len(extractor.names), extractor.width)

    def cached(self, extractor: Extractor) -> cache.CacheReader:
        """As much as fits in `cache_gigabytes`, and is encoded by the deadline."""
        recipe, world = self.recipe, self.world
        share = min(1, recipe.cache_gigabytes / self.gigabytes(extractor))
        pieces = self.pieces[: max(1, int(len(self.pieces) * share))]
        stamps = ((piece, piece.clip.source.stat()) for piece in pieces)
        contents = [(p.clip.name, p.start, s.st_size, s.st_mtime_ns) for p, s in stamps]
        augmentation = recipe.augmented, recipe.degraded, recipe.seed
        folder = self.cache_place.folder / digest([extractor.identity(), contents, augmentation])
        complete = folder / "pieces.txt"
        world.wait_for_everyone()
        if not complete.exists():
            writer = cache.CacheWriter(folder, pieces, extractor, recipe)
            writer.build(world.process_index, world.num_processes, self.deadline)
        world.wait_for_everyone()
        if world.is_main_process and not complete.exists():
            write_text(complete, str(cache.covered(folder, len(pieces))))
        world.wait_for_everyone()
        return cache.CacheReader(folder, int(complete.read_text()))
