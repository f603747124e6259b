"""Matches the recordings of a run with a ledger's inputs, by their content.

An input is where it was, or has moved, or has been replaced by another recording, or is new.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from wavlm2audio import audio
from wavlm2audio.corpus.ledger import Ledger
from wavlm2audio.corpus.manifest import Recording
from wavlm2audio.dsp.waveform import RATE
from wavlm2audio.storage.records import content_hash

REPLACED = "replaced"
_ABOUT = "corpus, speaker, text, gender, refusal, given, others"


def register(ledger: Ledger, found: Iterable[tuple[Recording, Path]], settings: str) -> int:
    """Takes each recording with its place in its source. Returns how many were replaced."""
    ledger.query(
        "CREATE TEMP TABLE present "
        f"(original BLOB PRIMARY KEY, place, stamp, content, input INTEGER UNIQUE, {_ABOUT})"
    )
    with ledger.database:
        for recording, place in found:
            _list(ledger, recording, place)
        for row in _unmatched(ledger):
            _match(ledger, row, _former_self(ledger, row))
        # Paths are given up first, since two files may have changed places.
        moved = "SELECT input FROM present JOIN inputs ON id = input WHERE inputs.original != "
        ledger.query(f"UPDATE inputs SET original = NULL WHERE id IN ({moved} present.original)")
        replaced = ledger.query(
            "SELECT id, present.* FROM inputs JOIN present USING (original) WHERE input IS NOT id"
        ).fetchall()
        archived = sum(_retire(ledger, row) for row in replaced)
        for row in _unmatched(ledger):
            _match(ledger, row, _new_input(ledger, row["place"]))
        # What was made from a file that has since gone stays as it is.
        ledger.query(
            f"UPDATE inputs SET (original, stamp, content, wanted, {_ABOUT}) = ("
            "SELECT original, stamp, coalesce(content, inputs.content), "
            "coalesce(content || ' ' || refusal || ' ' || ?, done, 'missing'), "
            f"{_ABOUT} FROM present WHERE input = id) WHERE id IN (SELECT input FROM present)",
            settings,
        )
    return archived


def _unmatched(ledger: Ledger) -> Iterator[sqlite3.Row]:
    """One at a time, since they are changed along the way, and may be millions."""
    sql, last = "SELECT rowid, * FROM present WHERE rowid > ? AND +input IS NULL ORDER BY rowid", 0
    while row := ledger.query(f"{sql} LIMIT 1", last).fetchone():
        yield row
        last = row["rowid"]


def storable(value: str) -> str:
    return value.encode(errors="backslashreplace").decode()  # File names need not be UTF-8.


def _identify(original: bytes, known: sqlite3.Row | None) -> tuple[str | None, str | None]:
    """The file's stamp and content, which is hashed only if the stamp is new."""
    with suppress(OSError):
        if os.path.isfile(original):
            status = os.stat(original)
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            if known and known["stamp"] == stamp:
                return stamp, known["content"]
            return stamp, content_hash(Path(os.fsdecode(original)))
    return None, None


def _list(ledger: Ledger, recording: Recording, place: Path) -> None:
    original = os.fsencode(os.path.abspath(recording.path))
    if ledger.query("SELECT 1 FROM present WHERE original = ?", original).fetchone():
        return
    known = ledger.query("SELECT * FROM inputs WHERE original = ?", original).fetchone()
    stamp, content = _identify(original, known)
    same = known and (not content or _holds(ledger, known, original, content))
    texts = recording.corpus, recording.speaker, recording.text, recording.gender
    ledger.query(
        f"INSERT INTO present VALUES ({', '.join('?' * 12)})",
        *(original, storable(place.with_suffix("").as_posix()), stamp, content),
        *(known["id"] if same else None, *map(storable, texts)),
        *(recording.refusal, recording.split, json.dumps(recording.others)),
    )


def _holds(ledger: Ledger, known: sqlite3.Row, original: bytes, content: str) -> bool:
    """Whether a file is this input. Format 1 kept no hashes, so its clips are compared."""
    if known["content"]:
        return bool(known["content"] == content)
    size, _, rest = (known["wanted"] or "").partition(" ")
    if size != str((status := os.stat(original)).st_size):
        return False
    if original == known["original"] and rest.startswith(f"{int(status.st_mtime)} "):
        return True
    kept = "SELECT * FROM clips WHERE input = ? AND path != '' ORDER BY start"
    if not (clip := ledger.query(kept, known["id"]).fetchone()):
        return True  # Nothing can be lost, and it is cleaned again.
    with suppress(audio.AudioError):
        made = audio.read(ledger.folder / clip["path"])
        source = audio.read(os.fsdecode(original), 0, clip["start"] + clip["seconds"])
        source = source[round(clip["start"] * RATE) :][: len(made)]
        return len(source) > 1 and abs(np.corrcoef(source, made[: len(source)])[0, 1]) > 0.9
    return False


def _former_self(ledger: Ledger, row: sqlite3.Row) -> int | None:
    """The input with this content, if it is no longer where it was."""
    if not row["content"]:
        return None
    size = row["stamp"].partition(" ")[0]
    free = "AND NOT EXISTS (SELECT 1 FROM present WHERE input = id)"
    candidates = ledger.query(
        f"SELECT * FROM inputs WHERE content = ? {free} UNION ALL SELECT * FROM inputs "
        f"WHERE content IS NULL AND wanted > ? AND wanted < ? {free}",
        *(row["content"], f"{size} ", f"{size}!"),
    )
    name = os.path.basename(row["original"])
    for known in sorted(candidates, key=lambda old: os.path.basename(old["original"]) != name):
        if known["content"]:
            gone = _identify(known["original"], known)[1] != known["content"]
        else:
            gone = os.path.basename(known["original"]) == name
            gone = gone and not os.path.exists(known["original"])
        if gone and _holds(ledger, known, row["original"], row["content"]):
            return int(known["id"])
    return None


def _match(ledger: Ledger, row: sqlite3.Row, input_id: int | None) -> None:
    ledger.query("UPDATE present SET input = ? WHERE original = ?", input_id, row["original"])


def _retire(ledger: Ledger, row: sqlite3.Row) -> bool:
    """Forgets an input whose file now holds another recording, and sets its clips aside."""
    kept = ledger.query("SELECT path FROM clips WHERE input = ? AND path != ''", row["id"])
    clips = [path for (name,) in kept if (path := ledger.folder / name).is_file()]
    for clip in clips:
        place = ledger.folder / REPLACED / clip.relative_to(ledger.folder / "clips")
        place.parent.mkdir(parents=True, exist_ok=True)
        clip.replace(place.with_stem(f"{clip.stem}-{content_hash(clip)[:8]}"))
    for table, column in (("clips", "input"), ("verdicts", "input"), ("inputs", "id")):
        ledger.query(f"DELETE FROM {table} WHERE {column} = ?", row["id"])
    return bool(clips)


def _new_input(ledger: Ledger, place: str) -> int | None:
    name, number = f"clips/{place}", 1
    while ledger.query("SELECT 1 FROM inputs WHERE name = ?", name).fetchone():
        number += 1
        name = f"clips/{place}-{number}"
    return ledger.query("INSERT INTO inputs (name) VALUES (?)", name).lastrowid
