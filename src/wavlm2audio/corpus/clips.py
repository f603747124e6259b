"""The clips of a corpus, for training and scoring."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wavlm2audio import audio
from wavlm2audio.corpus import layouts, manifest
from wavlm2audio.corpus.excerpts import Excerpt
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.storage import folders

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Clip:
    file: Path  # An excerpt's is written when `path` is asked for.
    name: str  # Relative to the corpus, so that it outlives a move.
    speaker: str
    split: str = ""
    seconds: float | None = None
    refusal: str = ""
    text: str = ""
    identifier: str = ""
    excerpt: Excerpt | None = None

    @classmethod
    def of(cls, found: manifest.Recording, name: str) -> "Clip":
        shared = "speaker", "split", "seconds", "refusal", "text", "identifier", "excerpt"
        return cls(found.path, name, **{key: getattr(found, key) for key in shared})

    @property
    def path(self) -> Path:
        return self.excerpt.file(self.file) if self.excerpt else self.file

    @property
    def source(self) -> Path:
        """The user's file that holds it."""
        return self.excerpt.source if self.excerpt else self.file

    def duration(self) -> float:
        return self.seconds if self.seconds and self.source.is_file() else audio.duration(self.path)

    def read(self, start: float = 0, seconds: float | None = None, rate: int = RATE) -> Samples:
        if self.excerpt:
            return self.excerpt.read(self.file, start, seconds, rate)
        return audio.read(self.file, start, seconds, rate=rate)


def table_of(data: Path) -> Path | None:
    table = data / manifest.NAME if (data / manifest.NAME).is_file() else data
    return table if manifest.is_manifest(table) else None


def read_clips(data: Path) -> list[Clip]:
    """From a table, a folder that has manifest.tsv, or any layout that `clean` reads."""
    skipped = folders.Skipped()
    if table := table_of(data):
        clips = [Clip.of(found, name) for name, found in sorted(dict(manifest.read(table)).items())]
    else:
        root = data if data.is_dir() else data.parent
        found: dict[str, manifest.Recording] = {}
        for recording in layouts.recordings(data, root, skipped):
            found.setdefault(os.path.abspath(recording.path), recording)
        top = Path(os.path.abspath(root))
        clips = [
            Clip.of(r, r.name or Path(path).relative_to(top).as_posix())
            for path, r in found.items()
            if r.excerpt or ((r.name or Path(path).is_relative_to(top)) and r.path.is_file())
        ]
        if absent := len(found) - len(clips):
            skipped["listed but missing"] = absent
        if skipped and clips:
            log.info("Looking for speech in %s. %s", data, skipped)
    if not clips:
        raise InputError(f"{data} has no clips. {skipped or ''}".strip())
    return clips


def shuffle_key(seed: int, text: str) -> bytes:
    """A seeded order in which an item keeps its place when others come or go."""
    return hashlib.sha256(f"{seed}:{text}".encode(errors="backslashreplace")).digest()


def hold_out(clips: Sequence[Clip], count: int, seed: int) -> tuple[list[Clip], list[Clip]]:
    """Training clips, and up to `count` for validation from other speakers where there are some.

    A corpus's own splits are kept, and its test split is never used.
    """
    if refused := folders.Skipped(clip.refusal for clip in clips if clip.refusal):
        log.info("%s", refused)
        clips = [clip for clip in clips if not clip.refusal]
    usable = [clip for clip in clips if clip.split in ("", "train")]
    held = [clip for clip in clips if clip.split == "validation"]
    if not usable:
        raise InputError("The corpus has no clips in its train split.")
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
