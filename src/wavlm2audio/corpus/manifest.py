"""Tables that list recordings: our manifests, and the metadata of the hub's audio folders."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wavlm2audio.corpus import tables
from wavlm2audio.corpus.excerpts import Excerpt
from wavlm2audio.errors import InputError
from wavlm2audio.storage.formats import reading

NAME = "manifest.tsv"
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "dev", "val", "valid"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
    "unused": "unused",
}
SPEAKER_COLUMNS = "speaker", "speaker_id", "client_id"
TEXT_COLUMNS = "text", "sentence", "transcription", "transcript", "normalized_text"
_MAX_SECONDS = 1e6
_GENDERS = {
    **dict.fromkeys(("m", "male", "male_masculine", "man", "homme", "h"), "m"),
    **dict.fromkeys(("f", "female", "female_feminine", "woman", "femme"), "f"),
}


@dataclass(frozen=True, slots=True)
class Recording:
    path: Path
    corpus: str
    speaker: str
    text: str = ""
    gender: str = ""
    refusal: str = ""  # A reason for rejection that the corpus itself gives.
    split: str = ""  # Also as the corpus gives it.
    seconds: float | None = None
    others: Mapping[str, str] = field(default_factory=dict)  # The rest of its metadata.
    identifier: str = ""  # A toolkit's own name for it.
    name: str = ""  # Its place in a mirror of the corpus, if that is not its file's.
    excerpt: Excerpt | None = None  # What writes its file, if it has none of its own.


def gender_of(text: str) -> str:
    return _GENDERS.get(text.lower(), text.lower())


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".tsv", ".csv", ".txt") and not path.is_dir()


def read(table: Path) -> Iterator[tuple[str, Recording]]:
    """Each path as the table writes it, and its recording."""
    for row in tables.read(table, ["path", "file_name"]):
        yield _recording(row, table, keeps_others="path" not in row)


def read_hub(folder: Path) -> Iterator[Recording]:
    """Nothing, unless the folder has the hub's kind of metadata."""
    table, lines = folder / "metadata.csv", folder / "metadata.jsonl"
    if table.is_file() and tables.has_column(table, "file_name"):
        rows = tables.read(table, ["file_name"])
        yield from (_recording(row, table, keeps_others=True)[1] for row in rows)
    elif lines.is_file():
        with reading(lines, "JSON lines"):
            for fields in map(json.loads, tables.lines(lines)):
                row = {key.lower(): _as_cell(value) for key, value in fields.items()}
                if "file_name" in row:
                    yield _recording(row, lines, keeps_others=True)[1]


def _as_cell(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _recording(row: tables.Row, table: Path, *, keeps_others: bool) -> tuple[str, Recording]:
    others = dict(row)

    def take(*columns: str) -> str:
        return next((others.pop(column) for column in columns if others.get(column)), "")

    if not (name := take("file_name" if keeps_others else "path").replace("\\", "/")):
        raise InputError(f"{table} has a row with no path: {list(row.values())}.")
    if (split := take("split").lower()) and split not in SPLITS:
        choices = ", ".join(dict.fromkeys(SPLITS.values()))
        raise InputError(f"{table} puts {name} in {split!r}, not one of {choices}.")
    try:
        seconds = float(length.replace(",", ".")) if (length := take("seconds")) else None
        if seconds is not None and not 0 <= seconds <= _MAX_SECONDS:
            raise ValueError(seconds)
    except ValueError as error:
        raise InputError(f"{table} gives {name} a length of {row['seconds']!r} s.") from error
    return name, Recording(
        table.parent / name,
        take("corpus", "source") or table.parent.name,
        take(*SPEAKER_COLUMNS) or os.path.dirname(name),
        take(*TEXT_COLUMNS),
        gender_of(take("gender")),
        split=SPLITS.get(split, ""),
        seconds=seconds,
        others={key: cell for key, cell in others.items() if key and cell} if keeps_others else {},
    )
