"""Finds what belongs to each clip in another folder or table: an estimate, an array, a text."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeVar

from wavlm2audio.corpus.clips import Clip
from wavlm2audio.storage import folders

Item = TypeVar("Item")


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _stem(name: str) -> str:
    path = PurePosixPath(_plain(name))
    return str(path.with_suffix("") if path.name else path)


def _identifier(clip: Clip) -> str:
    return _plain(clip.identifier) or PurePosixPath(_stem(clip.name)).name


_RULES: list[tuple[Callable[[Clip], str], Callable[[str], str]]] = [
    (lambda clip: clip.name, str),
    (lambda clip: _plain(clip.name), _stem),  # a.mp3.wav for a.mp3, as our own commands write it.
    (lambda clip: _stem(clip.name), _stem),
    (lambda clip: _stem(clip.name), _plain),
    (_identifier, _stem),  # With no folders, each under its utterance's name.
    (_identifier, _plain),
]


def pair(clips: Sequence[Clip], items: Mapping[str, Item]) -> tuple[dict[str, Item], list[Item]]:
    """By each clip's name, the item whose relative path fits it alone; and the items left over."""
    free, paired = dict(items), dict[str, Item]()
    for of_clip, of_item in _RULES:
        groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for clip in clips:
            if clip.name not in paired:
                groups[of_clip(clip)][0].append(clip.name)
        for name in free if groups else ():
            groups[of_item(name)][1].append(name)
        for wanted, found in groups.values():
            if len(wanted) == len(found) == 1:
                paired[wanted[0]] = free.pop(found[0])
    return paired, list(free.values())


def files(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    return {name.as_posix(): path for path, name in folders.gather([folder], suffixes).pairs}
