"""Cleaning step 5: a listener's verdicts, on a sample of each corpus and on rejected clips."""

import logging
import os
import sqlite3
from pathlib import Path
from typing import Any, Literal

from wavlm2audio import audio
from wavlm2audio.corpus import report, splits, steps
from wavlm2audio.corpus.ledger import Ledger
from wavlm2audio.dsp import levels
from wavlm2audio.dsp.waveform import Samples
from wavlm2audio.errors import InputError
from wavlm2audio.storage.records import digest

log = logging.getLogger(__name__)

Verdict = Literal["keep", "reject", "none"]
Listing = Literal["verdicts", "rejected"]

PAGE = 25
_OVERRULING = 2  # As `keep`. A clip that was merely kept still has to pass stricter thresholds.
_AUDIBLE = f"fault NOT IN ('missing', 'unreadable') AND seconds BETWEEN 0.01 AND {steps.LONGEST}"
_LISTINGS = {
    "verdicts": "keep IS NOT NULL AND fault = ''",
    "rejected": f"fault != '' AND {_AUDIBLE}",
}


def _from_original(row: sqlite3.Row) -> Samples:
    samples = audio.read(os.fsdecode(row["original"]), row["start"], row["seconds"])
    return levels.normalise_peak(samples - samples.mean())


def follow_verdicts(ledger: Ledger) -> None:
    """Writes the rejected clips that a listener has kept, and takes back those no longer kept."""
    kept = f"SELECT * FROM outcomes WHERE fault != '' AND keep = {_OVERRULING} AND {_AUDIBLE}"
    for row in ledger.query(kept).fetchall():
        try:
            _overrule(ledger, row)
        except audio.AudioError as error:
            log.warning("Warning: a clip that a listener kept cannot be read again. %s", error)
    dropped = f"SELECT * FROM outcomes WHERE overruled != '' AND keep IS NOT {_OVERRULING}"
    for row in ledger.query(dropped).fetchall():
        with ledger.database:
            changes = "fault = overruled, overruled = '', path = '', split = ''"
            ledger.query(f"UPDATE clips SET {changes} WHERE rowid = ?", row["clip"])
        (ledger.folder / row["path"]).unlink(missing_ok=True)


def _overrule(ledger: Ledger, row: sqlite3.Row) -> None:
    sql = "SELECT count(*), sum(start < ?) FROM clips WHERE input = ?"
    segments, earlier = ledger.query(sql, row["start"], row["input"]).fetchone()
    path = steps.clip_path(row["name"], earlier if segments > 1 else None)
    audio.write(ledger.folder / path, _from_original(row))
    with ledger.database:
        sql = "UPDATE clips SET overruled = fault, fault = '', path = ? WHERE rowid = ?"
        ledger.query(sql, path, row["clip"])


class StaleError(InputError):
    """A page names a clip that this corpus does not have."""


class Review:
    """A clip's key holds its corpus and its content, so that no verdict can land on another."""

    def __init__(self, ledger: Ledger, per_corpus: int = 100) -> None:
        self.ledger, self._corpus = ledger, ledger.folder.resolve()
        rows = ledger.query(
            "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY corpus "
            "ORDER BY shuffled(1, path)) AS place FROM outcomes WHERE fault || overruled = '') "
            "WHERE place <= ? ORDER BY corpus, place",
            per_corpus,
        )
        self.sample = [self._key(row) for row in rows]
        self._publish()  # In case the last review was killed just after a verdict.

    def _key(self, row: sqlite3.Row) -> str:
        clip = [self._corpus, row["name"], row["content"], row["start"], row["seconds"]]
        return f"{row['input']}-{digest(clip)}"

    def _row(self, key: str) -> sqlite3.Row:
        rows = self.ledger.query("SELECT * FROM outcomes WHERE input = ?", key.partition("-")[0])
        if found := next((row for row in rows if self._key(row) == key), None):
            return found  # type: ignore[no-any-return]
        raise StaleError(
            "This page shows a clip of another corpus, or one that has changed. Reload it."
        )

    def _described(self, row: sqlite3.Row) -> dict[str, Any]:
        verdict = (
            "none" if row["keep"] is None or row["fault"] else ("reject", "keep")[row["keep"] > 0]
        )
        fault = row["fault"] or row["overruled"]
        return {
            "key": self._key(row),
            "name": row["path"] or row["name"],
            "verdict": verdict,
            "fault": fault and f"{fault}: {row['detail']}",
            **{name: row[name] for name in ("corpus", "speaker", "text")},
        }

    def samples(self, key: str) -> Samples:
        if (row := self._row(key))["fault"]:
            return _from_original(row)
        if self._corpus not in (path := Path(self._corpus, row["path"]).resolve()).parents:
            raise InputError(f"{row['path']} is not in the corpus.")
        return audio.read(path)

    def state(self) -> dict[str, Any]:
        """The counts so far, and the next clip to hear if there is one."""
        judged = self.ledger.query("SELECT * FROM outcomes WHERE keep IS NOT NULL")
        verdicts = {self._key(row): row["keep"] for row in judged}
        waiting = [key for key in self.sample if key not in verdicts]
        return {
            "total": len(self.sample),
            "done": len(self.sample) - len(waiting),
            "rejected": sum(verdicts.get(key) == 0 for key in self.sample),
            "next": self._described(self._row(waiting[0])) if waiting else None,
        }

    def listed(self, listing: Listing, search: str = "", start: int = 0) -> dict[str, Any]:
        """One page, with the latest verdicts first."""
        words = "lower(name || ' ' || fault || ' ' || coalesce(text, ''))"
        chosen = f"FROM outcomes WHERE {_LISTINGS[listing]} AND instr({words}, lower(?))"
        order = f"ORDER BY turn DESC, fault, name, start LIMIT {PAGE} OFFSET ?"
        return {
            "count": self.ledger.query(f"SELECT count(*) {chosen}", search).fetchone()[0],
            "clips": list(
                map(self._described, self.ledger.query(f"SELECT * {chosen} {order}", search, start))
            ),
        }

    def judge(self, key: str, verdict: Verdict) -> None:
        """Replaces any earlier verdict on that clip."""
        row = self._row(key)
        faulty, clip = bool(row["fault"] or row["overruled"]), (row["input"], row["start"])
        if verdict == "keep" and row["fault"]:
            _overrule(self.ledger, row)  # First, so that nothing is saved if it cannot be read.
        keep = _OVERRULING if faulty and verdict == "keep" else int(verdict == "keep")
        with self.ledger.database:
            self.ledger.query("DELETE FROM verdicts WHERE (input, start) = (?, ?)", *clip)
            if verdict != "none":
                sql = "INSERT INTO verdicts (input, start, keep) VALUES (?, ?, ?)"
                self.ledger.query(sql, *clip, keep)
        if faulty or verdict == "reject" or row["keep"] == 0:
            self._publish()

    def _publish(self) -> None:
        follow_verdicts(self.ledger)
        splits.place_newcomers(self.ledger)
        self.ledger.write_tables()
        report.rewrite(self.ledger)
