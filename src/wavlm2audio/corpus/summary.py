"""How much audio went in, and where it went."""

from dataclasses import dataclass

from wavlm2audio.corpus.ledger import Ledger
from wavlm2audio.corpus.matching import REPLACED
from wavlm2audio.storage.folders import Skipped

STEPS = {
    "1. Read": (
        "missing",
        "unreadable",
        "invalidated",
        "reported",
        "unlisted",
        "second_microphone",
    ),
    "2. Duration": ("too_short", "too_long"),
    "3. Silence": ("silence",),
    "4. Clipping and noise": ("clipped", "noisy"),
    "5. Listening": ("review",),
}
KEPT = ""


@dataclass(frozen=True)
class Amount:
    clips: int = 0
    seconds: float = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.clips + other.clips, self.seconds + other.seconds)

    def __str__(self) -> str:
        length = f"{self.seconds / 3600:.2f} h" if self.seconds >= 360 else f"{self.seconds:.0f} s"
        return f"{self.clips:,} ({length})"


@dataclass(frozen=True)
class Summary:
    amounts: dict[tuple[str, str], Amount]  # By corpus and reason.
    splits: dict[str, Amount]
    speakers_overlap: bool
    skipped: Skipped
    replaced: int = 0
    usable: bool = True  # Whether anything from the latest sources passed the checks.

    @property
    def corpora(self) -> list[str]:
        return sorted({corpus for corpus, _ in self.amounts})

    @property
    def reasons(self) -> list[str]:
        return [reason for step in STEPS.values() for reason in step if self.total(reason).clips]

    def total(self, *reasons: str, corpus: str | None = None) -> Amount:
        """Of the given reasons, or of everything that went in."""
        chosen = (
            amount
            for (name, reason), amount in self.amounts.items()
            if corpus in (None, name) and (not reasons or reason in reasons)
        )
        return sum(chosen, Amount())

    def after(self, step: str, corpus: str | None = None) -> Amount:
        later = [reason for name, reasons in STEPS.items() if name > step for reason in reasons]
        return self.total(KEPT, *later, corpus=corpus)

    @property
    def advice(self) -> list[str]:
        notes = []
        if (share := self.total("too_long").seconds / max(self.total().seconds, 1)) >= 0.1:
            notes.append(
                f"{share:.0%} of the audio was too long. --segment cuts it at pauses instead."
            )
        if self.speakers_overlap:
            notes.append(
                "There are too few speakers to keep each in one split, or the corpus mixes them."
            )
        if self.replaced:
            notes.append(
                f"{self.replaced} sources have changed. Their old clips are in {REPLACED}/."
            )
        if self.skipped:
            notes.append(str(self.skipped))
        return notes


def summarise(ledger: Ledger) -> Summary:
    amounts = ledger.query(
        "SELECT corpus, reason, count(*), total(seconds) FROM outcomes GROUP BY 1, 2"
    )
    kept = "FROM outcomes WHERE reason = ''"
    splits = ledger.query(
        f"SELECT split, count(*), total(seconds) {kept} GROUP BY 1 ORDER BY 3 DESC"
    )
    shared = (
        f"SELECT 1 {kept} AND split != 'unused' GROUP BY speaker HAVING count(DISTINCT split) > 1"
    )
    return Summary(
        {(corpus, reason): Amount(*amount) for corpus, reason, *amount in amounts},
        {split: Amount(*amount) for split, *amount in splits},
        ledger.query(shared).fetchone() is not None,
        Skipped(dict(ledger.query("SELECT kind, count FROM skipped").fetchall())),
    )
