"""From downloaded corpora to a clean training set."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from joblib import Parallel, delayed

from wavlm2audio import audio, progress
from wavlm2audio.corpus import layouts, matching, report, review, splits
from wavlm2audio.corpus import ledger as ledgers
from wavlm2audio.corpus.ledger import Ledger
from wavlm2audio.corpus.manifest import Recording
from wavlm2audio.corpus.splits import Splitting
from wavlm2audio.corpus.steps import Outcome, Thresholds, clean_recording
from wavlm2audio.corpus.summary import Summary, summarise
from wavlm2audio.errors import InputError
from wavlm2audio.storage import writing
from wavlm2audio.storage.folders import Skipped
from wavlm2audio.storage.records import content_hash

_EXCERPTS = ".excerpts"
_PAGE = 4096
_FEW = 64  # Fewer than this are done before workers could start.


def clean(
    sources: Sequence[Path | str],
    output: Path | str,
    thresholds: Thresholds | None = None,
    splitting: Splitting | None = None,
) -> Summary:
    """Cleans the sources into `output`, or continues there. Sources are only ever read."""
    thresholds, output = thresholds or Thresholds(), Path(output)
    roots = [Path(os.path.abspath(source)) for source in sources]
    for root in roots:
        if not root.exists():
            raise InputError(f"{root} does not exist.")
        if root.resolve().is_relative_to(output.resolve()):
            raise InputError(f"{root} is in the output folder. Choose another output.")
    if not (output / ledgers.FILE).exists():
        writing.require_empty(output, "a cleaned corpus")
    with Ledger.open(output) as ledger:
        splitting, skipped = splitting or Splitting(), Skipped()
        splits.keep_first_format(ledger, splitting)
        found = (entry for root in roots for entry in _placed(root, output, skipped))
        replaced = matching.register(ledger, progress.track(found, "Listing"), str(thresholds))
        _clean_pending(ledger, thresholds)
        review.follow_verdicts(ledger)
        splits.assign(ledger, splitting)
        ledger.write_tables()
        with ledger.database:
            ledger.query("DELETE FROM skipped")
            for kind, count in skipped.items():
                ledger.query("REPLACE INTO skipped VALUES (?, ?)", matching.storable(kind), count)
        passed = "SELECT 1 FROM clips JOIN present USING (input) WHERE fault = ''"
        summary = replace(
            summarise(ledger), replaced=replaced, usable=bool(ledger.query(passed).fetchone())
        )
        report.write(ledger, summary, thresholds)
        return summary


def _placed(root: Path, output: Path, skipped: Skipped) -> Iterator[tuple[Recording, Path]]:
    """Each recording, with a relative path for it that cannot leave the output folder."""
    found = None
    base = (root if root.is_dir() else root.parent).parent
    for found in layouts.recordings(root, root.parent, skipped, output):
        path = Path(os.path.abspath(found.path))
        inside = base in path.parents and not found.name
        place = path.relative_to(base) if inside else Path(root.stem, found.name or path.name)
        yield _with_own_file(found, output / _EXCERPTS), place
    if found is None:
        raise InputError(f"{root} holds no audio. {skipped or ''}".strip())


def _with_own_file(recording: Recording, folder: Path) -> Recording:
    """The ledger knows an input by its file, so an excerpt gets one, named by its content."""
    if not (excerpt := recording.excerpt):
        return recording
    try:
        made = excerpt.file(recording.path)
    except audio.AudioError:
        return replace(recording, path=excerpt.source, refusal="unreadable")
    if not (kept := folder / content_hash(made)).exists():
        with writing.atomic(kept) as scratch:
            shutil.copyfile(made, scratch)
    made.unlink()
    return replace(recording, path=kept)


def _clean_one(
    original: bytes, refusal: str, folder: Path, name: str, limits: Thresholds
) -> list[Outcome]:
    source, seconds = Path(os.fsdecode(original)), 0.0
    if not refusal:
        return clean_recording(source, folder, name, limits)
    with suppress(audio.AudioError):
        seconds = audio.duration(source)
    return [Outcome(0, seconds, refusal, "as the corpus itself says")]


def _clean_pending(ledger: Ledger, limits: Thresholds) -> None:
    total, last, committed = ledger.count_pending(), 0, time.monotonic()
    jobs = -1 if total > _FEW or limits.segment else 1
    folder = ledger.folder.resolve()
    with progress.bars() as bars, Parallel(jobs, return_as="generator") as parallel:
        bar = bars.add_task("Cleaning", total=total)
        try:
            while page := ledger.pending(_PAGE, last):
                calls = (
                    delayed(_clean_one)(r["original"], r["refusal"], folder, r["name"], limits)
                    for r in page
                )
                for row, outcomes in zip(page, parallel(calls), strict=True):
                    ledger.record(row["id"], outcomes)
                    bars.advance(bar)
                    if time.monotonic() - committed > 0.2:
                        ledger.database.commit()
                        committed = time.monotonic()
                last = page[-1]["id"]
        finally:
            ledger.database.commit()
