"""Runs one job over many files, so that a bad file costs only itself."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from wavlm2audio import __version__, progress
from wavlm2audio.cli import team as teams
from wavlm2audio.corpus import manifest, toolkits
from wavlm2audio.corpus.clips import read_clips
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.storage import folders, pipes, writing
from wavlm2audio.storage.folders import Plan
from wavlm2audio.storage.records import Records, digest

if TYPE_CHECKING:
    from wavlm2audio import Converter, Layers, Vocoder

Watch = Callable[[Iterable[Samples]], Iterable[Samples]]
Pair = tuple[Path, Path]
# From a source, to a scratch file or a pipe, in the format of a suffix.
Job = Callable[[Path, Path, str, Watch], None]

_SHORT_BYTES = 2_000_000


def plan(
    inputs: Sequence[Path],
    output: Path,
    *,
    reads: Collection[str],
    writes: Sequence[str],
    chosen: str | None = None,
) -> Plan:
    """`chosen` is a format's name, for outputs whose own names do not give one."""
    if chosen and (suffix := "." + chosen.lower().lstrip(".")) not in writes:
        raise InputError(f"There is no format {chosen!r}. Choose from {', '.join(writes)}.")
    tables: dict[Path, list[tuple[Path, Path]]] = {}
    makers: dict[Path, Callable[[], object]] = {}
    for path in inputs:
        if manifest.is_manifest(path) and path.is_file():
            tables[path] = folders.listed_in(path, [Path(name) for name, _ in manifest.read(path)])
        elif ".wav" in reads and toolkits.is_dataset(path):
            clips = read_clips(path)
            top = path.resolve().stem if len(inputs) > 1 else ""
            tables[path] = [(clip.file, Path(top, clip.name)) for clip in clips]
            makers |= {c.file: partial(c.excerpt.file, c.file) for c in clips if c.excerpt}
    writes = [suffix] if chosen else writes
    found = folders.plan(inputs, output, reads=reads, writes=writes, tables=tables)
    return replace(found, makers=makers)


def each_file(
    plan: Plan,
    job: Job,
    model: "Vocoder | Converter | Layers",
    verb: str,
    *settings: object,
    overwrite: bool,
) -> None:
    """`job` passes its audio through the `Watch`, which shows how much has been done."""
    pairs, runtime, team = plan.pairs, model.runtime, teams.join()
    described = [__version__, verb, runtime.precision, *settings]
    records = None if plan.named else Records(model.fingerprint(), described, overwrite=overwrite)
    bars, show = progress.bars(visible=team.leads), progress.console.print
    bar, stopping = (
        bars.add_task(verb, total=len(pairs) if len(pairs) > 1 else None),
        threading.Event(),
    )

    def refresh() -> None:
        if team.leads:
            description = f"{verb}: {team.add('samples', 0) / RATE:,.0f} s of audio"
            bars.update(bar, completed=team.add("ended", 0), description=description)

    def watch(blocks: Iterable[Samples]) -> Iterator[Samples]:
        for block in blocks:
            yield block
            team.add("samples", len(block))
            refresh()

    def opened(source: Path, target: Path) -> AbstractContextManager[Path] | None:
        if pipes.is_pipe(target):
            return nullcontext(target)
        if records is None:
            writing.remove_leftovers(target.parent.glob(writing.LEFTOVERS))
            return writing.atomic(target)
        entry = records.pending(source, target)
        return records.writing(target, entry) if entry else None

    def outcome(source: Path, target: Path) -> str:
        try:
            if make := plan.makers.get(source):
                make()
            if not (output := opened(source, target)):
                return "current"
            with output as scratch:
                job(source, scratch, plan.suffix or target.suffix, watch)
        except (InputError, OSError) as error:
            if writing.is_full_disk(error):  # Every other file would fail too.
                raise
            named = str(source) in str(error)
            team.report(f"Error: {error}" if named else f"Error: {source}: {error}", show)
            return "failed"
        finally:
            if make:
                source.unlink(missing_ok=True)
        return "done"

    def work(queue: str, listed: Sequence[Pair]) -> None:
        """Whoever is free takes the next file."""
        while not stopping.is_set() and (taken := team.add(queue)) <= len(listed):
            team.add(outcome(*listed[taken - 1]))
            team.add("ended")
            refresh()

    # A long file takes every core, in this thread, where Ctrl-C can stop it.
    short = dict.fromkeys(pair for pair in pairs if pair[0] in plan.makers or _is_short(pair[0]))
    shared = [(pair[0] in plan.makers or pair[0], pair[1], pair in short) for pair in pairs]
    with bars, team.working(digest(shared), refresh, show):
        work("long", [pair for pair in pairs if pair not in short])
        if (count := runtime.worker_count(len(short))) > 1:
            with runtime.workers(len(short)) as workers:
                try:
                    list(workers.map(work, ["short"] * count, [list(short)] * count))
                finally:
                    stopping.set()
        else:
            work("short", list(short))
    if not team.leads:
        return
    if current := team.add("current", 0):
        show(f"{current} of {len(pairs)} files were already done.")
    if plan.skipped:
        show(str(plan.skipped))
    if failed := team.add("failed", 0):
        if len(pairs) > 1:
            show(f"{failed} of {len(pairs)} files failed.")
        raise typer.Exit(1)


def _is_short(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < _SHORT_BYTES
