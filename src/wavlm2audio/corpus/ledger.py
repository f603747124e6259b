"""The record of a cleaned folder, in SQLite: every input, its outcome and a listener's verdict.

The two tables that users read are written from it. Keeping it on disk keeps memory flat.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from wavlm2audio import files
from wavlm2audio.corpus import manifest, tables
from wavlm2audio.corpus.readers import Recording
from wavlm2audio.corpus.steps import Outcome
from wavlm2audio.errors import InputError

FILE = "ledger.sqlite"
FORMAT = 1
REJECTED = "rejected.tsv"
_ABOUT = ("speaker", "gender", "corpus", "text", "original")
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS inputs (
    id INTEGER PRIMARY KEY, original BLOB UNIQUE, name TEXT UNIQUE COLLATE NOCASE,
    corpus TEXT, speaker TEXT, text TEXT, gender TEXT, refusal TEXT,
    wanted TEXT, done TEXT);  -- The file's size and time and the thresholds, now and as cleaned.
CREATE TABLE IF NOT EXISTS clips (
    input INTEGER, start REAL, seconds REAL, fault TEXT, detail TEXT, path TEXT,
    silence REAL, clipped REAL, snr REAL, split TEXT DEFAULT '', PRIMARY KEY (input, start));
CREATE TABLE IF NOT EXISTS verdicts (
    turn INTEGER PRIMARY KEY, input INTEGER, start REAL, keep INTEGER, UNIQUE (input, start));
CREATE VIEW IF NOT EXISTS outcomes AS
    SELECT clips.rowid AS clip, *,
        CASE WHEN fault = '' AND keep = 0 THEN 'review' ELSE fault END AS reason
    FROM clips JOIN inputs ON id = input LEFT JOIN verdicts USING (input, start);
PRAGMA user_version = {FORMAT};
"""


def _text(value: str) -> str:
    return value.encode(errors="backslashreplace").decode()  # File names need not be UTF-8.


class Ledger:
    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder, self.database = folder, database

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["Ledger"]:
        path = folder / FILE
        try:
            with (
                files.exclusive(folder),
                closing(sqlite3.connect(path, check_same_thread=False)) as database,
            ):
                if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                    raise InputError(f"{folder} is from a newer release. Upgrade wavlm2audio.")
                database.executescript(_SCHEMA)
                database.row_factory = sqlite3.Row
                database.create_function("shuffled", 2, manifest.shuffle_key, deterministic=True)
                yield cls(folder, database)
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot use {path}: {error}.") from error

    def query(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self.database.execute(sql, values)

    def register(self, found: Iterable[tuple[Recording, Path]], settings: str) -> int:
        """Adds recordings, each with its place in its source. Returns how many there were."""
        self.query("CREATE TEMP TABLE present (original BLOB PRIMARY KEY)")
        count = 0
        with self.database:
            for recording, place in found:
                original = os.fsencode(os.path.abspath(recording.path))
                if self.query("INSERT OR IGNORE INTO present VALUES (?)", original).rowcount:
                    self._register(recording, original, place, settings)
                    count += 1
        return count

    def _register(self, recording: Recording, original: bytes, place: Path, settings: str) -> None:
        if not self.query("SELECT 1 FROM inputs WHERE original = ?", original).fetchone():
            self._name(recording, original, place)
        status = recording.path.stat() if os.path.isfile(original) else None
        wanted = (
            status and f"{status.st_size} {int(status.st_mtime)} {recording.refusal} {settings}"
        )
        about = map(_text, (recording.corpus, recording.speaker, recording.text, recording.gender))
        # What was made from a file that has since gone stays as it is.
        self.query(
            "UPDATE inputs SET corpus = ?, speaker = ?, text = ?, gender = ?, refusal = ?, "
            "wanted = coalesce(?, done, 'missing') WHERE original = ?",
            *(*about, recording.refusal, wanted, original),
        )

    def _name(self, recording: Recording, original: bytes, place: Path) -> None:
        stem = name = _text(Path("clips", place).with_suffix("").as_posix())
        number = 1
        while owner := self.query(
            "SELECT id, original FROM inputs WHERE name = ?", name
        ).fetchone():
            old = os.fsdecode(owner["original"])
            seen = self.query(
                "SELECT 1 FROM present WHERE original = ?", owner["original"]
            ).fetchone()
            if not seen and not os.path.exists(old) and Path(old).name == recording.path.name:
                self.query("UPDATE inputs SET original = ? WHERE id = ?", original, owner["id"])
                return  # Its source has moved.
            number += 1
            name = f"{stem}-{number}"
        self.query("INSERT INTO inputs (original, name) VALUES (?, ?)", original, name)

    def pending(self, limit: int, after: int) -> list[sqlite3.Row]:
        return self.query(
            "SELECT * FROM inputs JOIN present USING (original) "
            "WHERE id > ? AND done IS NOT wanted ORDER BY id LIMIT ?",
            *(after, limit),
        ).fetchall()

    def count_pending(self) -> int:
        sql = "SELECT count(*) FROM inputs JOIN present USING (original) WHERE done IS NOT wanted"
        return int(self.query(sql).fetchone()[0])

    def record(self, input_id: int, outcomes: Sequence[Outcome]) -> None:
        old = {row[0] for row in self.query("SELECT path FROM clips WHERE input = ?", input_id)}
        for path in old - {"", *(outcome.path for outcome in outcomes)}:
            (self.folder / path).unlink(missing_ok=True)
        self.query("DELETE FROM clips WHERE input = ?", input_id)
        for o in outcomes:
            self.query(
                "INSERT INTO clips VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, '')",
                *(input_id, o.start, o.seconds, o.reason, o.detail, o.path),
                *map(o.measures.get, ("silence", "clipped", "snr")),
            )
        self.query("UPDATE inputs SET done = wanted WHERE id = ?", input_id)

    def write_tables(self) -> None:
        """An input with any segment kept is in the manifest, and any other is rejected."""
        kept = self.query("SELECT * FROM outcomes WHERE reason = '' ORDER BY path")
        columns = ("path", "seconds", "split", *_ABOUT, "start", "snr")
        tables.write(self.folder / manifest.NAME, columns, map(_cells, kept))
        # With max(), SQLite takes the other columns from the longest segment.
        rejected = self.query(
            "SELECT *, max(seconds), total(seconds) AS whole FROM outcomes WHERE input NOT IN "
            "(SELECT input FROM outcomes WHERE reason = '') GROUP BY input ORDER BY original"
        )
        rows = (_cells(row) | {"seconds": round(row["whole"], 3)} for row in rejected)
        tables.write(
            self.folder / REJECTED, ("original", "reason", "detail", "seconds", *_ABOUT[:-1]), rows
        )


def _cells(row: sqlite3.Row) -> dict[str, Any]:
    cells = {name: round(v, 3) if isinstance(v, float) else v for name, v in dict(row).items()}
    return cells | {"original": os.fsdecode(row["original"])}
