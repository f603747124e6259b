"""Chooses speech for the converter, which learns each piece from its speaker's other pieces."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from wavlm2audio.corpus.clips import shuffle_key
from wavlm2audio.errors import InputError
from wavlm2audio.training.data.pieces import Piece

_LEAST_SECONDS, _MOST_SECONDS = 15, 75


def by_speaker(pieces: Sequence[Piece], hours: float | None, seed: int) -> list[Piece]:
    """Up to `hours` of speakers with several pieces, each speaker's together, and none for long."""
    groups: defaultdict[str, list[Piece]] = defaultdict(list)
    seconds: Counter[str] = Counter()
    for piece in pieces:
        if seconds[speaker := piece.clip.speaker] < _MOST_SECONDS:
            groups[speaker].append(piece)
            seconds[speaker] += round(piece.seconds)
    chosen: list[Piece] = []
    total = 0
    for speaker in sorted(groups, key=lambda name: shuffle_key(seed + 1, name)):
        if len(groups[speaker]) > 1 and seconds[speaker] >= _LEAST_SECONDS:
            chosen += groups[speaker]
            total += seconds[speaker]
            if hours and total >= 3600 * hours:
                break
    if not chosen:
        raise InputError(
            f"Training a converter needs speakers with {_LEAST_SECONDS} s of speech or more. "
            "Give each speaker a folder, or name them in a manifest."
        )
    return chosen
