"""Runs one job over many files, so that a bad file costs only itself."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from wavlm2audio import files, progress
from wavlm2audio.audio import RATE, Samples
from wavlm2audio.errors import InputError

if TYPE_CHECKING:
    from wavlm2audio.runtime import Runtime

Watch = Callable[[Iterable[Samples]], Iterator[Samples]]
Pair = tuple[Path, Path]

_SHORT_BYTES = 2_000_000


def each_file(
    pairs: Sequence[Pair], job: Callable[[Path, Path, Watch], None], runtime: "Runtime", verb: str
) -> None:
    """`job` passes its audio through the `Watch`, which shows how much has been done."""
    seconds = 0.0
    bars = progress.bars()
    bar = bars.add_task(verb, total=len(pairs) if len(pairs) > 1 else None)

    def watch(blocks: Iterable[Samples]) -> Iterator[Samples]:
        nonlocal seconds
        for block in blocks:
            yield block
            seconds += len(block) / RATE
            bars.update(bar, description=f"{verb}: {seconds:,.0f} s of audio")

    def fails(pair: Pair) -> bool:
        source, target = pair
        try:
            job(source, target, watch)
        except (InputError, OSError) as error:
            if files.is_full_disk(error):  # Every other file would fail too.
                raise
            named = str(source) in str(error)
            progress.console.print(f"Error: {error}" if named else f"Error: {source}: {error}")
            return True
        finally:
            bars.advance(bar)
        return False

    # A long file takes every core, in this thread, where Ctrl-C can stop it.
    short = dict.fromkeys(pair for pair in pairs if _is_short(pair[0]))
    short = short if runtime.worker_count(len(short)) > 1 else {}
    with bars:
        with runtime.workers(len(short)) as workers:
            failures = sum(workers.map(fails, short))
        failures += sum(fails(pair) for pair in pairs if pair not in short)
    if failures:
        if len(pairs) > 1:
            progress.console.print(f"{failures} of {len(pairs)} files failed.")
        raise typer.Exit(1)


def _is_short(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < _SHORT_BYTES
