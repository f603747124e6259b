"""Cleaning step 5: a listener's verdicts on a random sample of each corpus."""

from pathlib import Path
from typing import Any

from wavlm2audio.corpus.ledger import Ledger


class Review:
    def __init__(self, ledger: Ledger, per_corpus: int = 100) -> None:
        self.ledger = ledger
        rows = ledger.query(
            "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY corpus "
            "ORDER BY shuffled(1, path)) AS place FROM outcomes WHERE fault = '') "
            "WHERE place <= ? ORDER BY corpus, place",
            per_corpus,
        )
        self.clips = {row["clip"]: row for row in rows}

    def path(self, clip: int) -> Path:
        return self.ledger.folder / str(self.clips[clip]["path"])

    def state(self) -> dict[str, Any]:
        """The counts so far, and the next clip to hear if there is one."""
        judged = self.ledger.query("SELECT clip, keep FROM outcomes WHERE keep IS NOT NULL")
        verdicts = {clip: keep for clip, keep in judged if clip in self.clips}
        following = next((row for clip, row in self.clips.items() if clip not in verdicts), None)
        shown = ("clip", "corpus", "path", "speaker", "text")
        return {
            "total": len(self.clips),
            "done": len(verdicts),
            "rejected": len(verdicts) - sum(verdicts.values()),
            "next": following and {name: following[name] for name in shown},
        }

    def judge(self, clip: int, *, keep: bool) -> None:
        row = self.clips[clip]
        with self.ledger.database:
            sql = "INSERT OR IGNORE INTO verdicts (input, start, keep) VALUES (?, ?, ?)"
            self.ledger.query(sql, row["input"], row["start"], keep)
        if not keep:
            self.ledger.write_tables()

    def undo(self) -> None:
        if last := self.ledger.query("SELECT * FROM verdicts ORDER BY turn DESC").fetchone():
            with self.ledger.database:
                self.ledger.query("DELETE FROM verdicts WHERE turn = ?", last["turn"])
            if not last["keep"]:
                self.ledger.write_tables()
