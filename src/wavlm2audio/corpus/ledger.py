"""The record of a cleaned folder, in SQLite: every input, its outcome and a listener's verdict.

The two tables that users read are written from it. Keeping it on disk keeps memory flat.
"""

import json
import logging
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from wavlm2audio.corpus import tables
from wavlm2audio.corpus.clips import shuffle_key
from wavlm2audio.corpus.manifest import NAME
from wavlm2audio.corpus.steps import Outcome
from wavlm2audio.storage import writing
from wavlm2audio.storage.formats import check_version, reading
from wavlm2audio.storage.records import content_hash

log = logging.getLogger(__name__)

FILE = "ledger.sqlite"
REJECTED = "rejected.tsv"
_ABOUT = ("speaker", "gender", "corpus", "text")
# Each script makes the next format from the one before it.
_MIGRATIONS = (
    """
    CREATE TABLE IF NOT EXISTS inputs (
        id INTEGER PRIMARY KEY, original BLOB UNIQUE, name TEXT UNIQUE COLLATE NOCASE,
        corpus TEXT, speaker TEXT, text TEXT, gender TEXT, refusal TEXT,
        wanted TEXT, done TEXT);  -- The file and the thresholds, now and as cleaned.
    CREATE TABLE IF NOT EXISTS clips (
        input INTEGER, start REAL, seconds REAL, fault TEXT, detail TEXT, path TEXT,
        silence REAL, clipped REAL, snr REAL, split TEXT DEFAULT '', PRIMARY KEY (input, start));
    CREATE TABLE IF NOT EXISTS verdicts (
        turn INTEGER PRIMARY KEY, input INTEGER, start REAL, keep INTEGER, UNIQUE (input, start));
    CREATE VIEW IF NOT EXISTS outcomes AS
        SELECT clips.rowid AS clip, *,
            CASE WHEN fault = '' AND keep = 0 THEN 'review' ELSE fault END AS reason
        FROM clips JOIN inputs ON id = input LEFT JOIN verdicts USING (input, start);
    """,
    """
    ALTER TABLE inputs ADD stamp TEXT;  -- Its size and times, when `content` was hashed.
    ALTER TABLE inputs ADD content TEXT;
    ALTER TABLE inputs ADD given TEXT DEFAULT '';  -- The split that its corpus gives.
    ALTER TABLE inputs ADD others TEXT DEFAULT '{}';
    CREATE INDEX by_content ON inputs (content, wanted);
    -- Every split ever drawn under the current options.
    CREATE TABLE drawn (speaker TEXT, path TEXT, split TEXT, PRIMARY KEY (speaker, path));
    CREATE INDEX drawn_by_path ON drawn (path);
    CREATE TABLE options (splitting TEXT);
    CREATE TABLE written (name TEXT PRIMARY KEY, content TEXT);  -- The tables' hashes.
    """,
    """
    ALTER TABLE clips ADD overruled TEXT DEFAULT '';  -- The fault of a clip that a listener kept.
    CREATE TABLE skipped (kind TEXT PRIMARY KEY, count INTEGER);  -- By the latest run.
    """,
)


class Ledger:
    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder, self.database = folder, database

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["Ledger"]:
        path = folder / FILE
        with (
            writing.exclusive(folder),
            reading(path, "a ledger", sqlite3.DatabaseError),
            closing(sqlite3.connect(path, check_same_thread=False)) as database,
        ):
            version = database.execute("PRAGMA user_version").fetchone()[0]
            check_version(folder, version, len(_MIGRATIONS))
            for number, script in enumerate(_MIGRATIONS[version:], version + 1):
                database.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
            database.row_factory = sqlite3.Row
            database.create_function("shuffled", 2, shuffle_key, deterministic=True)
            yield cls(folder, database)

    def query(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self.database.execute(sql, values)

    def pending(self, limit: int, after: int) -> list[sqlite3.Row]:
        return self.query(
            "SELECT inputs.* FROM inputs JOIN present ON id = input "
            "WHERE id > ? AND done IS NOT wanted ORDER BY id LIMIT ?",
            *(after, limit),
        ).fetchall()

    def count_pending(self) -> int:
        sql = "SELECT count(*) FROM inputs JOIN present ON id = input WHERE done IS NOT wanted"
        return int(self.query(sql).fetchone()[0])

    def record(self, input_id: int, outcomes: Sequence[Outcome]) -> None:
        old = {row[0] for row in self.query("SELECT path FROM clips WHERE input = ?", input_id)}
        for path in old - {"", *(outcome.path for outcome in outcomes)}:
            (self.folder / path).unlink(missing_ok=True)
        self.query("DELETE FROM clips WHERE input = ?", input_id)
        for o in outcomes:
            self.query(
                "INSERT INTO clips VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, '', '')",
                *(input_id, o.start, o.seconds, o.reason, o.detail, o.path),
                *map(o.measures.get, ("silence", "clipped", "snr")),
            )
        self.query("UPDATE inputs SET done = wanted WHERE id = ?", input_id)

    def write_tables(self) -> None:
        """Each recording, or each segment of one, is in one table or the other."""
        columns = ["path", "seconds", "split", *_ABOUT, "original", "start", "snr"]
        others = self.query("SELECT DISTINCT key FROM inputs, json_each(others)")
        names = {key: f"source_{key}" if key in columns else key for (key,) in others}

        def cells(row: sqlite3.Row) -> dict[str, Any]:
            own = {
                name: round(v, 3) if isinstance(v, float) else v for name, v in dict(row).items()
            }
            return own | {"original": os.fsdecode(row["original"])}

        def with_others(row: sqlite3.Row) -> dict[str, Any]:
            own, given = cells(row), json.loads(row["others"])
            return {c: own[c] for c in columns} | {names[key]: v for key, v in given.items()}

        kept = self.query("SELECT * FROM outcomes WHERE reason = '' ORDER BY path")
        self._write(NAME, [*columns, *names.values()], map(with_others, kept))
        rejected = self.query("SELECT * FROM outcomes WHERE reason != '' ORDER BY original, start")
        reasons = "original", "reason", "detail", "seconds", *_ABOUT, "start"
        self._write(REJECTED, reasons, map(cells, rejected))

    def _write(self, name: str, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
        """A table that has been edited is kept under another name."""
        path, known = self.folder / name, "SELECT 1 FROM written WHERE (name, content) = (?, ?)"
        if path.is_file() and not self.query(known, name, content := content_hash(path)).fetchone():
            copy = shutil.copy(path, path.with_stem(f"{path.stem}-{content[:8]}"))
            log.warning("%s may have been edited, so it is kept as %s.", path, copy)
        tables.write(path, columns, rows)
        with self.database:
            self.query("REPLACE INTO written VALUES (?, ?)", name, content_hash(path))
