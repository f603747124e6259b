"""Runs one job over many files, so that a bad file costs only itself."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from wavlm2audio import __version__, progress
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.storage import writing
from wavlm2audio.storage.folders import Plan
from wavlm2audio.storage.records import Records

if TYPE_CHECKING:
    from wavlm2audio import Converter, Vocoder

Watch = Callable[[Iterable[Samples]], Iterator[Samples]]
Pair = tuple[Path, Path]
# From a source, to a scratch file in the format of the target's name.
Job = Callable[[Path, Path, Path, Watch], None]

_SHORT_BYTES = 2_000_000


def each_file(
    plan: Plan,
    job: Job,
    model: "Vocoder | Converter",
    verb: str,
    *settings: object,
    overwrite: bool,
) -> None:
    """`job` passes its audio through the `Watch`, which shows how much has been done."""
    pairs, runtime, seconds = plan.pairs, model.runtime, 0.0
    described = [__version__, verb, runtime.precision, *settings]
    records = None if plan.named else Records(model.fingerprint(), described, overwrite=overwrite)
    bars = progress.bars()
    bar = bars.add_task(verb, total=len(pairs) if len(pairs) > 1 else None)

    def watch(blocks: Iterable[Samples]) -> Iterator[Samples]:
        nonlocal seconds
        for block in blocks:
            yield block
            seconds += len(block) / RATE
            bars.update(bar, description=f"{verb}: {seconds:,.0f} s of audio")

    def opened(source: Path, target: Path) -> AbstractContextManager[Path] | None:
        if records is None:
            writing.remove_leftovers(target.parent.glob(writing.LEFTOVERS))
            return writing.atomic(target)
        entry = records.pending(source, target)
        return records.writing(target, entry) if entry else None

    def outcome(pair: Pair) -> str:
        source, target = pair
        try:
            if not (output := opened(source, target)):
                return "current"
            with output as scratch:
                job(source, scratch, target, watch)
        except (InputError, OSError) as error:
            if writing.is_full_disk(error):  # Every other file would fail too.
                raise
            named = str(source) in str(error)
            progress.console.print(f"Error: {error}" if named else f"Error: {source}: {error}")
            return "failed"
        finally:
            bars.advance(bar)
        return "done"

    # A long file takes every core, in this thread, where Ctrl-C can stop it.
    short = dict.fromkeys(pair for pair in pairs if _is_short(pair[0]))
    short = short if runtime.worker_count(len(short)) > 1 else {}
    with bars:
        with runtime.workers(len(short)) as workers:
            counts = Counter(workers.map(outcome, short))
        counts.update(outcome(pair) for pair in pairs if pair not in short)
    if counts["current"]:
        progress.console.print(f"{counts['current']} of {len(pairs)} files were already done.")
    if plan.skipped:
        progress.console.print(str(plan.skipped))
    if counts["failed"]:
        if len(pairs) > 1:
            progress.console.print(f"{counts['failed']} of {len(pairs)} files failed.")
        raise typer.Exit(1)


def _is_short(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < _SHORT_BYTES
