"""Progress bars on standard error, shown only on a terminal."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

Item = TypeVar("Item")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def bars(*, visible: bool = True) -> Progress:
    return Progress(
        *Progress.get_default_columns(),
        TimeElapsedColumn(),
        console=console,
        disable=not (visible and console.is_terminal),
        transient=True,
        refresh_per_second=2,
    )


def track(
    items: Iterable[Item], description: str, *, total: int | None = None, visible: bool = True
) -> Iterator[Item]:
    with bars(visible=visible) as progress:
        yield from progress.track(items, total, description=description)
