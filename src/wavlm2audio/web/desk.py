"""One visitor's work in one tab: the job that is running, and the results so far."""

import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, wait
from pathlib import Path

from wavlm2audio.errors import InputError
from wavlm2audio.reports import pages
from wavlm2audio.web.jobs import Report, Result

Job = Callable[[Report], list[Result]]

_POLL_SECONDS = 0.3


class _CancelledError(Exception):
    pass


def status(text: str = "", *, done: float | None = None, failed: bool = False) -> str:
    return pages.render("status.html", text=text, done=done, failed=failed)


class Desk:
    def __init__(self, worker: Executor, folder: Path) -> None:
        """`folder` holds the uploads and the results, and is never named to the visitor."""
        self.worker, self.folder = worker, folder
        self.results: list[Result] = []
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def run(self, job: Job) -> Iterator[tuple[str, str | None]]:
        """Replaces any earlier job. Yields its status, and at its end all the results too."""
        self.cancel()
        self._cancelled = cancelled = threading.Event()
        latest = [status("Waiting for its turn", done=0)]

        def report(done: float, doing: str) -> None:
            if cancelled.is_set():
                raise _CancelledError
            latest[0] = status(doing, done=done)

        def work() -> list[Result]:
            report(0, "Reading")
            return job(report)

        future = self.worker.submit(work)
        try:
            while not (cancelled.is_set() or future.done()):
                yield latest[0], None
                wait([future], _POLL_SECONDS)
            if not cancelled.is_set():
                yield status(), self._with(future.result())
            elif self._cancelled is cancelled:
                yield status("Cancelled."), None
        except (InputError, OSError) as error:
            message = re.sub(rf"{re.escape(str(self.folder))}.(results.)?\w+.", "", str(error))
            yield status(message, failed=True), None
        finally:
            cancelled.set()

    def _with(self, new: list[Result]) -> str:
        """Each input's original, then its results, with the newest input and result first."""
        captions = {(result.source, result.caption) for result in new}
        old = [r for r in self.results if (r.source, r.caption) not in captions]
        self.results = [*new, *sorted(old, key=lambda result: result.source != new[0].source)]
        return pages.render("results.html", results=self.results, top=self.folder)
