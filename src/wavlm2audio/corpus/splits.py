"""Assigns the kept clips to train, validation and test."""

import random
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Literal

from wavlm2audio.corpus.layouts import COMMON_VOICE, SIWIS
from wavlm2audio.corpus.ledger import Ledger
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
    """What has been drawn before stays where it is, unless the options have changed."""
    options = repr((splitting.scheme, splitting.seed, *map(float, astuple(splitting)[1:3])))
    with ledger.database:
        if not ledger.query("SELECT 1 FROM options WHERE splitting = ?", options).fetchone():
            ledger.query("DELETE FROM drawn")
            ledger.query("REPLACE INTO options (rowid, splitting) VALUES (1, ?)", options)
        ledger.query("UPDATE clips SET split = ''")
        _set(ledger, "nullif(given, '')")
        _set(ledger, "SELECT split FROM drawn WHERE (speaker, path) = (i.speaker, c.path)")
        if splitting.scheme == "speakers":
            shares = {"validation": splitting.validation, "test": splitting.test}
            _hold_out(ledger, shares, splitting.seed)
        else:
            _as_the_paper(ledger, splitting)
        _set(ledger, "'train'")
        ledger.query(f"REPLACE INTO drawn SELECT speaker, path, split {_KEPT}")
        if splitting.test_clips:
            _draw_test(ledger, splitting.test_clips, splitting.seed)


def place_newcomers(ledger: Ledger) -> None:
    """Between runs, a clip joins its speaker, and moves no other."""
    with ledger.database:
        _set(ledger, "nullif(given, '')")
        paper = "EXISTS (SELECT 1 FROM options WHERE splitting LIKE '%paper%')"
        _set(ledger, f"iif(corpus = ? AND {paper}, 'test', NULL)", COMMON_VOICE)
        others = "SELECT split FROM clips JOIN inputs ON id = input WHERE split != ''"
        order = "ORDER BY split = 'train' DESC, split = 'unused' DESC"
        _set(ledger, f"{others} AND speaker = i.speaker {order}")
        _set(ledger, "'train'")
        drawn = "SELECT speaker, path, iif(split = 'unused', 'test', split)"
        ledger.query(f"INSERT OR IGNORE INTO drawn {drawn} {_KEPT} AND overruled != ''")


def keep_first_format(ledger: Ledger, splitting: Splitting) -> None:
    """Format 1 did not store its options. The same ones draw the same splits again."""
    unrecorded = "SELECT 1 FROM clips WHERE split != '' AND NOT EXISTS (SELECT 1 FROM options)"
    if ledger.query(unrecorded).fetchone():
        with suppress(InputError):
            assign(ledger, splitting)


def _set(ledger: Ledger, split: str, *values: object) -> None:
    """For the kept clips `c`, of inputs `i`, that have none yet. NULL leaves a clip for later."""
    ledger.query(
        f"UPDATE clips AS c SET split = coalesce((SELECT ({split}) FROM inputs AS i "
        "WHERE i.id = c.input), '') WHERE fault = '' AND split = ''",
        *values,
    )


def _as_the_paper(ledger: Ledger, splitting: Splitting) -> None:
    clips = f"SELECT 1 {_KEPT} AND corpus = ?"
    if not ledger.query(clips, COMMON_VOICE).fetchone():
        raise InputError("The paper tests on Common Voice, and no clip of it was kept.")
    _set(ledger, "iif(corpus = ?, 'test', NULL)", COMMON_VOICE)
    corpus = SIWIS if ledger.query(clips, SIWIS).fetchone() else "%"
    _hold_out(ledger, {"validation": splitting.validation}, splitting.seed, corpus, COMMON_VOICE)


def _follow_speakers(ledger: Ledger, *, whole: bool) -> None:
    """New clips join their speaker, who may have been renamed by a move.

    A speaker who is in several splits goes to train, if speakers are now drawn `whole`.
    """
    verdict = "iif(count(DISTINCT split) = 1, min(split), ?)"
    renamed = "SELECT i.speaker, d.split FROM clips JOIN inputs AS i ON id = input JOIN drawn AS d "
    for history in ("SELECT speaker, split FROM drawn", f"{renamed} USING (path)"):
        ledger.query("DELETE FROM chosen")
        splits = f"SELECT speaker, {verdict} FROM ({history}) GROUP BY speaker"
        ledger.query(f"INSERT INTO chosen {splits}", "train" if whole else None)
        _set(ledger, "SELECT split FROM chosen WHERE unit = i.speaker")


def _hold_out(
    ledger: Ledger, shares: dict[str, float], seed: int, corpus: str = "%", other: str = ""
) -> None:
    """Draws whole speakers or, where there are too few, whole recordings."""
    shares = {split: share for split, share in shares.items() if share}
    pool = f"{_KEPT} AND given = '' AND corpus LIKE ? AND corpus != ?"
    speakers, inputs, total = ledger.query(
        f"SELECT count(DISTINCT speaker), count(DISTINCT name), total(seconds) {pool}",
        corpus,
        other,
    ).fetchone()
    unit = "speaker" if speakers > len(shares) else "name" if inputs > len(shares) else "path"
    ledger.query("CREATE TEMP TABLE IF NOT EXISTS chosen (unit TEXT PRIMARY KEY, split TEXT)")
    _follow_speakers(ledger, whole=unit == "speaker")

    def seconds_in(split: str) -> float:
        sql = f"SELECT total(seconds) {pool} AND split = ?"
        return float(ledger.query(sql, corpus, other, split).fetchone()[0])

    for split, share in shares.items():
        sizes = f"SELECT {unit}, total(seconds) AS size {pool} AND split = '' GROUP BY {unit}"
        room, chosen = share * total - seconds_in(split), []
        shuffled = f"{sizes} ORDER BY shuffled(?, {unit})"
        for name, size in ledger.query(shuffled, corpus, other, seed):
            if size <= room:
                chosen.append(name)
                room -= size
        smallest = ledger.query(f"{sizes} ORDER BY size, {unit} LIMIT 2", corpus, other).fetchall()
        if not (chosen or seconds_in(split)) and len(smallest) + bool(seconds_in("train")) > 1:
            chosen = [smallest[0][0]]
        ledger.query("DELETE FROM chosen")
        ledger.database.executemany(
            "INSERT INTO chosen VALUES (?, ?)", ((c, split) for c in chosen)
        )
        drawn = f"SELECT split FROM chosen WHERE unit = {unit} AND corpus LIKE ?"
        _set(ledger, drawn, corpus)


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
