"""What happens before any network runs, on large corpora: listing, pairing and checking."""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import common
from wavlm2audio import audio
from wavlm2audio.cli import batch
from wavlm2audio.corpus.clips import read_clips
from wavlm2audio.evaluation import inputs
from wavlm2audio.training.data import arrays

_COUNTS = 10_000, 100_000
_PER_FOLDER = 100


def _corpus(top: Path, count: int) -> None:
    """Clips and their arrays, under many names, and as many segments in each toolkit's format."""
    (top / "arrays").mkdir(parents=True)
    for number in range(_PER_FOLDER):
        audio.write(top / f"clips/{number}.wav", common.speech(2))
        np.save(top / f"arrays/{number}.npy", np.zeros((100, 80), np.float32))
    for name in ("clips", "arrays"):
        common.linked(top / name, top / f"all-{name}", count // _PER_FOLDER)
    names = [f"{n // _PER_FOLDER}/{n % _PER_FOLDER}.wav" for n in range(count)]
    paths = [f"all-clips/{name}" for name in names]
    source = {"type": "file", "channels": [0]}
    lines = {
        "kaldi/wav.scp": (f"r{n} {path}" for n, path in enumerate(paths)),
        "kaldi/segments": (f"u{n} r{n} 0.5 1.5" for n in range(count)),
        "text.tsv": ["path\ttext", *(f"{name}\tSome words" for name in names)],
        "nemo/a.json": (json.dumps({"audio_filepath": path, "duration": 2}) for path in paths),
        "lhotse/cuts.jsonl": (
            json.dumps(
                {"id": f"c{n}", "start": 0.5, "duration": 1, "channel": 0, "supervisions": []}
                | {"recording": {"duration": 2, "sources": [source | {"source": path}]}}
            )
            for n, path in enumerate(paths)
        ),
    }
    for name, rows in lines.items():
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_text("\n".join(rows))


def _plan(name: str, top: Path) -> None:
    batch.plan([top / name], top / "out", reads=audio.SUFFIXES, writes=[".wav"])


def _pair(top: Path) -> None:
    clips = inputs.references(top / "all-clips", None)
    inputs.estimates(clips, top / "all-clips")
    inputs.transcripts(clips, top / "text.tsv")


def _survey(top: Path) -> None:
    clips = read_clips(top / "all-clips")
    arrays.survey(arrays.find(top / "all-arrays", clips), clips, 50)


JOBS: dict[str, Callable[[Path], None]] = {
    "Planning `encode` of a folder": partial(_plan, "all-clips"),
    "Of Kaldi segments": partial(_plan, "kaldi"),
    "Of Lhotse cuts": partial(_plan, "lhotse"),
    "Of a NeMo manifest": partial(_plan, "nemo"),
    "Pairing for `evaluate --text`": _pair,
    "Checking the arrays of `train --features`": _survey,
}


def listings(scratch: Path) -> None:
    for count in _COUNTS:
        _corpus(scratch / str(count), count)

    def seconds(job: Callable[[Path], None]) -> Iterator[float]:
        for count in _COUNTS:
            start = time.perf_counter()
            job(scratch / str(count))
            yield time.perf_counter() - start

    rows = ([name, *seconds(job)] for name, job in JOBS.items())
    common.table("Large corpora: seconds", ["Job", *(f"{n:,} clips" for n in _COUNTS)], rows)
