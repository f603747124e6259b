"""From downloaded corpora to a clean training set."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path

from joblib import Parallel, delayed

from wavlm2audio import files, progress
from wavlm2audio.corpus import ledger as ledgers
from wavlm2audio.corpus import readers, report, splits
from wavlm2audio.corpus.ledger import Ledger
from wavlm2audio.corpus.splits import Splitting
from wavlm2audio.corpus.steps import Outcome, Thresholds, clean_recording
from wavlm2audio.corpus.summary import Summary, summarise
from wavlm2audio.errors import InputError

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
        files.require_empty(output, "a cleaned corpus")
    with Ledger.open(output) as ledger:
        found = (entry for root in roots for entry in _placed(root, output))
        settings = " ".join(repr(float(value)).removesuffix(".0") for value in astuple(thresholds))
        ledger.register(progress.track(found, "Listing"), settings)
        _clean_pending(ledger, thresholds)
        splits.assign(ledger, splitting or Splitting())
        ledger.write_tables()
        summary = summarise(ledger)
        report.write(ledger, summary, thresholds)
        return summary


def _placed(root: Path, output: Path) -> Iterator[tuple[readers.Recording, Path]]:
    """Each recording, with a relative path for it that cannot leave the output folder."""
    recording = None
    base = (root if root.is_dir() else root.parent).parent
    for recording in readers.recordings(root, output):
        path = Path(os.path.abspath(recording.path))
        yield (
            recording,
            path.relative_to(base) if base in path.parents else Path(root.stem, path.name),
        )
    if recording is None:
        raise InputError(f"{root} holds no audio.")


def _clean_one(
    original: bytes, refusal: str, folder: Path, name: str, limits: Thresholds
) -> list[Outcome]:
    if refusal:
        return [Outcome(reason=refusal, detail="by the corpus's own tables")]
    return clean_recording(Path(os.fsdecode(original)), folder, name, limits)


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
