"""Validation clips, encoded once, and a model's scores on them."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from wavlm2audio.corpus.clips import Clip
from wavlm2audio.dsp.waveform import Samples
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation import perceptual
from wavlm2audio.extras import installed
from wavlm2audio.training.data.augment import degrade
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.pieces import Piece, as_pair
from wavlm2audio.training.losses.audio import mel

log = logging.getLogger(__name__)

_SECONDS = 10
_EXAMPLES = 3


@dataclass
class Validation:
    scores: dict[str, float]
    loss: float  # What early stopping watches.
    audio: dict[str, Samples] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)


class ValidationSet:
    def __init__(
        self, clips: Sequence[Clip], read: Callable[[Piece], tuple[Tensor, Tensor]]
    ) -> None:
        """`read` gives a piece's states and its target."""
        self.pairs: list[tuple[Tensor, Tensor]] = []
        self.readable: list[Clip] = []
        for clip in clips:
            try:
                self.pairs.append(read(Piece(clip, 0, _SECONDS, last=False)))
                self.readable.append(clip)
            except InputError as error:
                log.warning("Skipping %s", error)
        if not self.pairs:
            raise InputError("None of the validation clips can be read.")

    @classmethod
    def encoded(
        cls, clips: Sequence[Clip], extractor: Extractor, *, hard: bool = False
    ) -> "ValidationSet":
        """A `hard` one has each clip under a hard condition, the same in every run."""
        random = np.random.default_rng(0)

        def read(piece: Piece) -> tuple[Tensor, Tensor]:
            samples = piece.clip.read(0, piece.seconds)
            source, target = as_pair(
                degrade(samples, random) if hard else samples, raw=extractor.raw
            )
            return extractor(source), target

        return cls(clips, read)

    @torch.no_grad()
    def score(self, rebuild: Callable[[Tensor, Tensor], Tensor]) -> Validation:
        """`rebuild` turns one clip's states into a batch of one. It may track the clip's pitch."""
        scores: dict[str, list[float]] = {"mel": [], "pesq": [], "stoi": []}
        examples: dict[str, Samples] = {}
        for index, (states, target) in enumerate(self.pairs):
            made = rebuild(states, target)[0].cpu()
            scores["mel"].append(float(mel(made, target)))
            for measure in [perceptual.pesq] * installed("pesq") + [perceptual.stoi]:
                with contextlib.suppress(perceptual.UnscorableError):
                    scores[measure.__name__].append(measure(target.numpy(), made.numpy()))
            if index < _EXAMPLES:
                examples |= {f"original/{index}": target.numpy(), f"rebuilt/{index}": made.numpy()}
        means = {name: float(np.mean(values)) for name, values in scores.items() if values}
        return Validation(means, means["mel"], examples)
