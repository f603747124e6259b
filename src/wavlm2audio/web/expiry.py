"""Removes what visitors have left, once its time is up."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SWEEP_SECONDS = 3


@contextmanager
def expiring(folder: Path, seconds: float) -> Iterator[None]:
    """Gradio's own sweep misses files that pass from one component to another."""
    stopped = threading.Event()

    def sweep() -> None:
        while not stopped.wait(_SWEEP_SECONDS):
            for path in list(folder.rglob("*")):
                with suppress(OSError):
                    if path.is_file() and path.stat().st_mtime < time.time() - seconds:
                        path.unlink()

    threading.Thread(target=sweep, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
