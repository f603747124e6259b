"""The report of a cleaning run, as one HTML file."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wavlm2audio import audio
from wavlm2audio.corpus.ledger import Ledger
from wavlm2audio.corpus.steps import Thresholds
from wavlm2audio.corpus.summary import STEPS, Summary, summarise
from wavlm2audio.dsp import levels
from wavlm2audio.reports import pages
from wavlm2audio.storage import writing

FILE = "report.html"
_BINS = 40
_EXAMPLES = 3
_EXAMPLE_SECONDS = 10


@dataclass(frozen=True)
class Histogram:
    title: str
    low: float
    high: float
    counts: list[int]
    limits: tuple[float, ...]


def _histogram(
    ledger: Ledger, title: str, value: str, span: tuple[float, float], *limits: float
) -> Histogram:
    low, high = min(span[0], *limits), max(span[1], *limits)
    counts = [0] * _BINS
    bins = f"max(0, min({_BINS - 1}, CAST(({value} - ?) / ? AS INTEGER)))"
    sql = f"SELECT {bins}, count(*) FROM clips WHERE seconds > 0 AND {value} IS NOT NULL GROUP BY 1"
    for index, count in ledger.query(sql, low, (high - low) / _BINS):
        counts[index] = count
    return Histogram(title, low, high, counts, limits)


def _examples(ledger: Ledger, reason: str) -> Iterator[dict[str, str]]:
    sql = "SELECT * FROM outcomes WHERE reason = ? ORDER BY shuffled(0, name) LIMIT ?"
    for row in ledger.query(sql, reason, _EXAMPLES).fetchall():
        path, url = Path(os.fsdecode(row["original"])), ""
        with suppress(audio.AudioError):
            seconds = min(row["seconds"] or np.inf, _EXAMPLE_SECONDS)
            url = pages.audio_url(levels.normalise_peak(audio.read(path, row["start"], seconds)))
        yield {"name": path.name, "detail": row["detail"], "text": row["text"], "audio": url}


def rewrite(ledger: Ledger) -> None:
    """After a verdict, with the thresholds that the newest input was cleaned under."""
    latest = ledger.query(
        "SELECT done FROM inputs WHERE done LIKE '% %' ORDER BY id DESC"
    ).fetchone()
    write(ledger, summarise(ledger), Thresholds.ending(latest[0]) if latest else Thresholds())


def write(ledger: Ledger, summary: Summary, limits: Thresholds) -> None:
    lengths = limits.min_seconds, limits.max_seconds
    clipped = 100 * limits.max_clipped
    histograms = [
        _histogram(ledger, "Duration (s)", "seconds", (0, 1.25 * limits.max_seconds), *lengths),
        _histogram(ledger, "Silence (%)", "100 * silence", (0, 100), 100 * limits.max_silence),
        _histogram(ledger, "Clipped samples (%)", "100 * clipped", (0, 1), clipped),
        _histogram(ledger, "Signal-to-noise ratio (dB)", "snr", (0, 80), limits.min_snr),
    ]
    examples = {reason: list(_examples(ledger, reason)) for reason in summary.reasons}
    page = pages.render(
        "cleaning.html", summary=summary, steps=STEPS, histograms=histograms, examples=examples
    )
    writing.write_text(ledger.folder / FILE, page)
