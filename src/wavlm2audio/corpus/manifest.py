"""Lists the clips of a manifest or a plain folder, for training and scoring."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wavlm2audio import audio, files
from wavlm2audio.corpus import tables
from wavlm2audio.errors import InputError

NAME = "manifest.tsv"
SPLITS = ("train", "validation", "test", "unused")
_MAX_SECONDS = 1e6
_SPLIT_ALIASES = {
    "training": "train",
    "dev": "validation",
    "val": "validation",
    "valid": "validation",
}


@dataclass(frozen=True, slots=True)
class Clip:
    root: Path
    name: str  # Relative to the root, so that it outlives a move.
    speaker: str
    split: str = ""
    seconds: float | None = None

    @property
    def path(self) -> Path:
        return self.root / self.name


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".tsv", ".csv", ".txt") and not path.is_dir()


def read_clips(data: Path) -> list[Clip]:
    """From a table, a folder that has manifest.tsv, or any folder of audio.

    Where no speaker is given, each clip's folder stands for one.
    """
    table = data / NAME if (data / NAME).is_file() else data
    if not is_manifest(table):
        root = data if data.is_dir() else data.parent
        names = [name for _, name in files.gather([data], audio.SUFFIXES)]
        return [Clip(root, name.as_posix(), name.parent.as_posix()) for name in names]
    clips = {row["path"]: clip_of(row, table) for row in tables.read(table, ["path"])}
    if not clips:
        raise InputError(f"{table} lists no clips.")
    return sorted(clips.values(), key=lambda clip: clip.name)


def clip_of(row: tables.Row, table: Path) -> Clip:
    name = row["path"].replace("\\", "/")
    if not name:
        raise InputError(f"{table} has a row with no path: {list(row.values())}.")
    split = row.get("split", "").lower()
    split = _SPLIT_ALIASES.get(split, split)
    if split and split not in SPLITS:
        raise InputError(f"{table} puts {name} in {split!r}, not one of {', '.join(SPLITS)}.")
    try:
        seconds = float(row["seconds"].replace(",", ".")) if row.get("seconds") else None
        if seconds is not None and not 0 <= seconds <= _MAX_SECONDS:
            raise ValueError(seconds)
    except ValueError as error:
        raise InputError(f"{table} gives {name} a length of {row['seconds']!r} s.") from error
    return Clip(table.parent, name, row.get("speaker") or os.path.dirname(name), split, seconds)


def shuffle_key(seed: int, text: str) -> bytes:
    """A seeded order in which an item keeps its place when others come or go."""
    return hashlib.sha256(f"{seed}:{text}".encode(errors="backslashreplace")).digest()


def hold_out(clips: Sequence[Clip], count: int, seed: int) -> tuple[list[Clip], list[Clip]]:
    """Training clips, and up to `count` for validation from other speakers where there are some.

    A manifest's own splits are kept, and its test split is never used.
    """
    usable = [clip for clip in clips if clip.split in ("", "train")]
    held = [clip for clip in clips if clip.split == "validation"]
    if not usable:
        raise InputError("The manifest has no clips in its train split.")
    if not held:
        room = max(1, len(usable) // 10)
        sizes, total = Counter(clip.speaker for clip in usable), 0
        chosen: set[str] = set()
        for speaker in sorted(sizes, key=lambda name: shuffle_key(seed, name)):
            if total + sizes[speaker] <= room and len(chosen) < count:
                chosen.add(speaker)
                total += sizes[speaker]
        if not chosen and len(sizes) > 2:
            chosen = {min(sorted(sizes), key=sizes.__getitem__)}
        held = [clip for clip in usable if clip.speaker in chosen]
        held = held or sorted(usable, key=lambda c: shuffle_key(seed, c.name))[: min(room, count)]
        names = {clip.name for clip in held}
        usable = [clip for clip in usable if clip.name not in names] or usable
    # One clip from each speaker, then a second from each, and so on.
    seen: Counter[str] = Counter()
    turns = []
    for clip in sorted(held, key=lambda clip: shuffle_key(seed, clip.name)):
        seen[clip.speaker] += 1
        turns.append((seen[clip.speaker], clip))
    return usable, [clip for _, clip in sorted(turns, key=lambda turn: turn[0])[:count]]
