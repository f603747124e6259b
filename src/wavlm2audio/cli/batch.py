"""Runs one job over many files, so that a bad file costs only itself."""

import errno
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import typer

from wavlm2audio import progress
from wavlm2audio.audio import RATE, Samples
from wavlm2audio.errors import InputError

Watch = Callable[[Iterable[Samples]], Iterator[Samples]]


def each_file(
    pairs: Sequence[tuple[Path, Path]], job: Callable[[Path, Path, Watch], None], verb: str
) -> None:
    """`job` passes its audio through the `Watch`, which shows how much has been done."""
    failures, seconds = 0, 0.0
    with progress.bars() as bars:
        bar = bars.add_task(verb, total=len(pairs) if len(pairs) > 1 else None)

        def watch(blocks: Iterable[Samples]) -> Iterator[Samples]:
            nonlocal seconds
            for block in blocks:
                yield block
                seconds += len(block) / RATE
                bars.update(bar, description=f"{verb}: {seconds:,.0f} s of audio")

        for source, target in pairs:
            try:
                job(source, target, watch)
            except (InputError, OSError) as error:
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise InputError(f"Cannot write {target}: {error}") from error
                failures += 1
                named = str(source) in str(error)
                progress.console.print(f"Error: {error}" if named else f"Error: {source}: {error}")
            bars.advance(bar)
    if failures:
        if len(pairs) > 1:
            progress.console.print(f"{failures} of {len(pairs)} files failed.")
        raise typer.Exit(1)
