"""Cuts a corpus into pieces about as long as the chunks that inference encodes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wavlm2audio.corpus.clips import Clip, shuffle_key
from wavlm2audio.dsp import levels, loudness
from wavlm2audio.dsp.waveform import Samples, within_scale
from wavlm2audio.errors import InputError
from wavlm2audio.model.config import Rates
from wavlm2audio.training.data.augment import augment, degrade
from wavlm2audio.training.recipe import Recipe

log = logging.getLogger(__name__)

RATES = Rates()  # Those of every model that is trained.
_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Piece:
    clip: Clip
    start: float
    seconds: float
    last: bool

    def samples(self) -> Samples:
        """Silence if the file is damaged, so that one file cannot end a run of days."""
        try:
            samples = self.clip.read(self.start, None if self.last else self.seconds)
            return within_scale(samples - samples.mean())
        except InputError as error:
            log.warning("Skipping %s: %s", self.clip.source, getattr(error, "reason", error))
            return np.zeros(RATES.input_hop, np.float32)

    def read(self, recipe: Recipe, random: np.random.Generator) -> Samples:
        if not (samples := self.samples()).any():
            return samples
        samples = augment(samples, random) if random.random() < recipe.augmented else samples
        return degrade(samples, random) if random.random() < recipe.degraded else samples


def select(clips: Sequence[Clip], hours: float | None, seed: int) -> list[Piece]:
    """Up to `hours` of pieces, shuffled so that any beginning of them is a fair sample."""
    pieces: list[Piece] = []
    problems, tried, total = [], 0, 0.0

    def place(clip: Clip) -> bytes:
        return shuffle_key(seed, (clip.excerpt and clip.excerpt.neighbours()) or clip.name)

    for clip in sorted(clips, key=place):
        tried += 1
        try:
            seconds = clip.duration()
        except InputError as error:
            problems.append(error)
            continue
        count = max(1, round(seconds / _SECONDS))
        size = seconds / count
        pieces += [Piece(clip, index * size, size, index == count - 1) for index in range(count)]
        total += seconds
        if hours and total >= 3600 * hours:
            break
    if len(problems) > tried / 2:
        raise InputError(f"{len(problems)} of {tried} clips cannot be read. {problems[0]}")
    for problem in problems:
        log.warning("Skipping %s", problem)
    return sorted(pieces, key=lambda piece: shuffle_key(seed, f"{piece.start}{piece.clip.name}"))


def as_pair(samples: Samples, *, raw: bool = False) -> tuple[Tensor, Tensor]:
    """What the encoder takes, and what the decoder should say: the same at its fixed loudness."""
    prepared = loudness.for_encoder(torch.tensor(samples)[None], RATES.input_hop, raw=raw)[0]
    level = float(loudness.rms(prepared[None, : len(samples)]))
    return prepared, prepared * (levels.REFERENCE / level if samples.std() > 1e-6 else 0)
