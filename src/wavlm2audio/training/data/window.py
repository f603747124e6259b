"""A window that moves through a corpus, again and again, and holds what is inside it.

Each recording is read and augmented anew when the window reaches it. Which one a crop comes from
depends on its position alone, so a resumed run needs no state.
"""

import itertools
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Generator as TorchGenerator
from torch.utils.data import DataLoader, Dataset

from wavlm2audio.training.data.pieces import RATES
from wavlm2audio.training.recipe import Recipe

Held = TypeVar("Held")

_PREFETCHED = 8  # By each worker.


@dataclass(frozen=True)
class Place:
    """This process, among those that train, and how many workers read for it."""

    rank: int = 0
    processes: int = 1
    workers: int = 0


class _Laps(Dataset[Any]):
    """The recordings, numbered on and on through passes that each have their own order."""

    def __init__(
        self, read: Callable[[int, Generator], Any], seconds: Sequence[float], seed: int, rank: int
    ) -> None:
        self.read, self.seed, self.rank = read, seed, rank
        self.seconds = np.maximum(seconds, 1 / RATES.frames)
        self.total = float(self.seconds.sum())
        self._recent: dict[int, tuple[NDArray[np.int64], NDArray[np.float64]]] = {}

    def _lap(self, lap: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The recordings' order on this pass, and the time at which each ends."""
        if lap not in self._recent:
            order = np.random.default_rng([self.seed, 3, lap]).permutation(len(self.seconds))
            self._recent[lap] = order, lap * self.total + self.seconds[order].cumsum()
            self._recent.pop(lap - 2, None)
        return self._recent[lap]

    def number_at(self, time: float) -> int:
        ends = self._lap(lap := int(time // self.total))[1]
        return lap * len(ends) + min(int(ends.searchsorted(time)), len(ends) - 1)

    def __getitem__(self, number: int) -> Any:
        lap, place = divmod(number, len(self.seconds))
        random = np.random.default_rng([self.seed, 4, self.rank, lap, place])
        return self.read(int(self._lap(lap)[0][place]), random)


def _unchanged(item: Held) -> Held:
    return item


def _leave_ctrl_c_to_the_loop(_: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class Window(Generic[Held]):
    def __init__(
        self,
        read: Callable[[int, Generator], Held],
        seconds: Sequence[float],
        recipe: Recipe,
        place: Place,
    ) -> None:
        """`read` takes a recording's index, and may run in another process."""
        self._laps = _Laps(read, seconds, recipe.seed, place.rank)
        self._seed, self._workers = recipe.seed, place.workers
        self._seconds = min(60 * recipe.buffer_minutes, self._laps.total)
        # Each process has its own window, in its own part of the corpus.
        self._origin = self._laps.total * place.rank / place.processes
        self._stride = recipe.crop_frames / RATES.frames / recipe.reuse / place.processes
        self._held: dict[int, Held] = {}
        self._coming: Iterator[tuple[int, Held]] = iter(())

    def draw(self, positions: range) -> list[tuple[Held, Generator]]:
        """The recording at each of these places in the sequence, and its own random numbers."""
        rear = self._origin + positions.start * self._stride
        randoms = [np.random.default_rng([self._seed, 2, position]) for position in positions]
        numbers = [self._laps.number_at(rear + self._seconds * r.random()) for r in randoms]
        first = self._laps.number_at(rear)
        if self._workers and first not in self._held:
            self._held, self._coming = {}, self._read_from(first)
        self._held = {number: held for number, held in self._held.items() if number >= first}
        for number in numbers:
            while number not in self._held:
                found = next(self._coming) if self._workers else (number, self._laps[number])
                self._held.update([found])
        return [(self._held[number], r) for number, r in zip(numbers, randoms, strict=True)]

    def held(self) -> list[Held]:
        return [self._held[number] for number in sorted(self._held)]

    def _read_from(self, first: int) -> Iterator[tuple[int, Held]]:
        loader = DataLoader(
            self._laps,
            batch_size=None,
            sampler=itertools.count(first),
            num_workers=self._workers,
            collate_fn=_unchanged,
            worker_init_fn=_leave_ctrl_c_to_the_loop,
            prefetch_factor=_PREFETCHED,
            generator=TorchGenerator(),  # Or it would draw from the one that the loop seeds.
        )
        return enumerate(loader, first)
