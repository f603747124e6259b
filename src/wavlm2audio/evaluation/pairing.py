"""Finds the references to score, and the estimate of each."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from wavlm2audio import audio
from wavlm2audio.corpus.clips import read_clips
from wavlm2audio.errors import InputError
from wavlm2audio.storage import folders


def references(source: Path, split: str | None) -> dict[str, Path]:
    """By relative path, from a file, a folder or a manifest."""
    clips = read_clips(source)
    chosen = {clip.name: clip.path for clip in clips if split in (None, clip.split)}
    if not chosen:
        present = ", ".join(sorted({clip.split for clip in clips} - {""})) or "none"
        raise InputError(f"{source} has no split {split!r}. Its splits: {present}.")
    return chosen


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _stem(name: str) -> str:
    return str(PurePosixPath(_plain(name)).with_suffix(""))


def pair(originals: dict[str, Path], estimate: Path) -> tuple[dict[str, Path], list[Path]]:
    """The estimate of each reference that has one, and the files of both sides left over."""
    if estimate.is_file() and len(originals) == 1:
        return dict.fromkeys(originals, estimate), []
    free = {
        name.as_posix(): path for path, name in folders.gather([estimate], audio.SUFFIXES).pairs
    }
    paired: dict[str, Path] = {}
    # The same name, then a.mp3.wav for a.mp3 as our own commands write it, then any suffix.
    rules: list[tuple[Callable[[str], str], ...]] = [(str, str), (_plain, _stem), (_stem, _stem)]
    for of_reference, of_estimate in rules:
        groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for name in originals.keys() - paired.keys():
            groups[of_reference(name)][0].append(name)
        for name in free:
            groups[of_estimate(name)][1].append(name)
        for wanted, found in groups.values():
            if len(wanted) == len(found) == 1:
                paired[wanted[0]] = free.pop(found[0])
    if not paired:
        raise InputError(
            f"No file in {estimate} has the relative path of a reference, "
            f"such as {next(iter(originals))}."
        )
    alone = [path for name, path in originals.items() if name not in paired]
    return paired, [*alone, *free.values()]
