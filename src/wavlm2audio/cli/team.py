"""The processes that torchrun starts for one folder command, or this process alone."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from wavlm2audio.errors import InputError

_POLL_SECONDS = 0.2
_PATIENCE = timedelta(hours=1)  # Other machines may still be listing the files.


class Alone:
    leads = True

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def add(self, name: str, amount: int = 1) -> int:
        """To a counter that all share. Returns its new value."""
        with self._lock:
            self._counts[name] += amount
            return self._counts[name]

    def report(self, message: str, show: Callable[[str], None]) -> None:
        show(message)

    @contextmanager
    def working(
        self, job: str, refresh: Callable[[], None], show: Callable[[str], None]
    ) -> Iterator[None]:
        """The leader leaves last."""
        yield


class Team(Alone):
    """They share torchrun's own key-value store, and need no process group."""

    def __init__(self) -> None:
        from torch.distributed import PrefixStore, rendezvous  # type: ignore[attr-defined]

        store, rank, self.size = next(rendezvous("env://", timeout=_PATIENCE))
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store, self.leads = PrefixStore(f"wavlm2audio/{attempt}", store), not rank
        self._shown = 0

    def add(self, name: str, amount: int = 1) -> int:
        return int(self._store.add(name, amount))

    def report(self, message: str, show: Callable[[str], None]) -> None:
        text = message.encode(errors="backslashreplace").decode()
        self._store.set(f"message {self.add('messages')}", text)

    @contextmanager
    def working(
        self, job: str, refresh: Callable[[], None], show: Callable[[str], None]
    ) -> Iterator[None]:
        if self._store.compare_set("job", "", job).decode() != job:
            raise InputError("The processes do not all see the same files.")

        def follow() -> None:
            finished = False
            while not finished:
                time.sleep(_POLL_SECONDS)
                finished = self.add("finished", 0) == self.size
                while self._shown < self.add("messages", 0):
                    self._shown += 1
                    show(self._store.get(f"message {self._shown}").decode())
                refresh()

        follower = threading.Thread(target=follow, daemon=True)
        if self.leads:
            follower.start()
        yield
        self.add("finished")
        if self.leads:
            follower.join()


def join() -> Alone:
    started_by_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    return Team() if started_by_torchrun and int(os.environ["WORLD_SIZE"]) > 1 else Alone()
