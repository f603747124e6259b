"""Chooses speech for the converter, which learns each crop from its speaker's other speech."""

import math
from collections import defaultdict
from collections.abc import Sequence

from wavlm2audio.corpus.clips import shuffle_key
from wavlm2audio.errors import InputError
from wavlm2audio.training.data.pieces import Piece

PASSAGE_SECONDS = 32
_LEAST_SECONDS = 5


def _grouped(pieces: Sequence[Piece]) -> dict[str, list[Piece]]:
    """In the order of their names, where neighbours most often share a room and a microphone."""
    groups = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: (piece.clip.name, piece.start)):
        groups[piece.clip.speaker].append(piece)
    return groups


def _seconds(pieces: Sequence[Piece]) -> float:
    return sum(piece.seconds for piece in pieces)


def by_speaker(pieces: Sequence[Piece], hours: float | None, seed: int) -> list[Piece]:
    """Up to `hours` of whole speakers who have enough speech."""
    groups, chosen, total = _grouped(pieces), [], 0.0
    for speaker in sorted(groups, key=lambda name: shuffle_key(seed + 1, name)):
        if (seconds := _seconds(groups[speaker])) >= _LEAST_SECONDS:
            chosen += groups[speaker]
            if (total := total + seconds) >= 3600 * (hours or math.inf):
                break
    if not chosen:
        raise InputError(
            f"Training a converter needs speakers with {_LEAST_SECONDS} s of speech or more. "
            "Give each speaker a folder, or name them in a manifest."
        )
    return chosen


def passages(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """A speaker's pieces, once for each passage that a pass through the corpus takes from them.

    That grows as the root of their speech, so that a few long readers do not drown the rest.
    """
    return [
        group
        for group in _grouped(pieces).values()
        for _ in range(math.ceil((_seconds(group) / PASSAGE_SECONDS) ** 0.5))
    ]
