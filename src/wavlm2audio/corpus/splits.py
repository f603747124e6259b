"""Assigns the kept clips to train, validation and test."""

import random
from dataclasses import dataclass
from typing import Literal

from wavlm2audio.corpus.ledger import Ledger
from wavlm2audio.corpus.readers import COMMON_VOICE, SIWIS
from wavlm2audio.errors import InputError

# Verdicts are left out, so that rejecting one clip moves no other.
_KEPT = "FROM clips JOIN inputs ON id = input WHERE fault = ''"


@dataclass(frozen=True)
class Splitting:
    scheme: Literal["speakers", "paper"] = "speakers"
    validation: float = 0.05
    test: float = 0.05
    test_clips: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not (self.validation >= 0 and self.test >= 0 and self.validation + self.test < 1):
            raise InputError("The validation and test shares must add up to less than 1.")


def assign(ledger: Ledger, splitting: Splitting) -> None:
    with ledger.database:
        ledger.query("UPDATE clips SET split = iif(fault = '', 'train', '')")
        if splitting.scheme == "speakers":
            _hold_out(
                ledger, {"validation": splitting.validation, "test": splitting.test}, splitting.seed
            )
        else:
            _as_the_paper(ledger, splitting)
        if splitting.test_clips:
            _draw_test(ledger, splitting.test_clips, splitting.seed)


def _as_the_paper(ledger: Ledger, splitting: Splitting) -> None:
    clips = f"SELECT clips.rowid {_KEPT} AND corpus = ?"
    if not ledger.query(
        f"UPDATE clips SET split = 'test' WHERE rowid IN ({clips})", COMMON_VOICE
    ).rowcount:
        raise InputError("The paper tests on Common Voice, and no clip of it was kept.")
    has_siwis = ledger.query(clips, SIWIS).fetchone()
    _hold_out(
        ledger, {"validation": splitting.validation}, splitting.seed, SIWIS if has_siwis else "%"
    )


def _hold_out(ledger: Ledger, shares: dict[str, float], seed: int, corpus: str = "%") -> None:
    """Moves whole speakers out of train or, where there are too few, whole recordings."""
    shares = {split: share for split, share in shares.items() if share}
    pool = f"{_KEPT} AND split = 'train' AND corpus LIKE ?"
    speakers, inputs, total = ledger.query(
        f"SELECT count(DISTINCT speaker), count(DISTINCT name), total(seconds) {pool}", corpus
    ).fetchone()
    unit = "speaker" if speakers > len(shares) else "name" if inputs > len(shares) else "path"
    ledger.query("CREATE TEMP TABLE IF NOT EXISTS chosen (unit TEXT PRIMARY KEY)")
    for split, share in shares.items():
        sizes = f"SELECT {unit}, total(seconds) AS size {pool} GROUP BY {unit}"
        room, chosen = share * total, []
        for name, size in ledger.query(f"{sizes} ORDER BY shuffled(?, {unit})", corpus, seed):
            if size <= room:
                chosen.append(name)
                room -= size
        smallest = ledger.query(f"{sizes} ORDER BY size, {unit} LIMIT 2", corpus).fetchall()
        if not chosen and len(smallest) == 2:
            chosen = [smallest[0][0]]
        ledger.query("DELETE FROM chosen")
        ledger.database.executemany("INSERT INTO chosen VALUES (?)", ([name] for name in chosen))
        moved = f"SELECT clips.rowid {pool} AND {unit} IN chosen"
        ledger.query(f"UPDATE clips SET split = ? WHERE rowid IN ({moved})", split, corpus)


def _draw_test(ledger: Ledger, count: int, seed: int) -> None:
    """Draws evenly across genders, and within each, one clip from each range of durations."""
    rows = ledger.query(
        f"SELECT clips.rowid, gender {_KEPT} AND split = 'test' ORDER BY seconds, path"
    )
    groups: dict[str, list[int]] = {"f": [], "m": [], "": []}
    for clip, gender in rows:
        groups[gender if gender in groups else ""].append(clip)
    if (available := sum(map(len, groups.values()))) < count:
        raise InputError(f"The test split has {available} clips, too few to draw {count}.")
    quotas = dict.fromkeys(groups, 0)
    for _ in range(count):
        open_groups = [gender for gender in ("f", "m") if quotas[gender] < len(groups[gender])]
        quotas[min(open_groups, key=quotas.__getitem__, default="")] += 1
    ledger.query("UPDATE clips SET split = 'unused' WHERE split = 'test'")
    generator = random.Random(seed)
    for gender, clips in groups.items():
        for stratum in range(quota := quotas[gender]):
            low, high = (len(clips) * edge // quota for edge in (stratum, stratum + 1))
            ledger.query(
                "UPDATE clips SET split = 'test' WHERE rowid = ?", generator.choice(clips[low:high])
            )
