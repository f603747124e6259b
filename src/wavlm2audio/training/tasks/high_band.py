"""Training the network that predicts the band above 8 kHz."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from wavlm2audio.corpus.clips import Clip
from wavlm2audio.dsp.waveform import RATE, Samples, resample
from wavlm2audio.errors import InputError
from wavlm2audio.generators import high_band
from wavlm2audio.generators.high_band import BANDS, FULL_RATE, FULL_STEP
from wavlm2audio.inference import bandwidth
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.storage import models
from wavlm2audio.training.data.batches import Batch, Crops
from wavlm2audio.training.data.pieces import RATES, Piece
from wavlm2audio.training.data.sources import Source
from wavlm2audio.training.data.window import Window
from wavlm2audio.training.losses.objective import Objective
from wavlm2audio.training.recipe import HighBandRecipe
from wavlm2audio.training.tasks.base import Task
from wavlm2audio.training.tasks.validation import Validation
from wavlm2audio.vocoder import Vocoder

log = logging.getLogger(__name__)

_DECIBELS = 10 / math.log(10)
_HEARD_DB = 30  # Under the loudest step. Quieter ones count for little.
_COLOURING, _JITTER = 0.35, 0.2
_DECODED_SHARE = 0.5
_DEEPEST = 9  # Under the top of the low band. Deeper holes are the codec's.


_vocoder = cache(Vocoder.load)


def _table(clip: Clip, start: float, seconds: float | None, decoder: str | None) -> Samples:
    """A row for each step: its low levels, its high levels, and its weight."""
    samples = clip.read(start, seconds, FULL_RATE)
    samples = np.pad(samples, (0, -len(samples) % FULL_STEP))
    narrow = resample(samples, FULL_RATE)
    if decoder:
        narrow = _vocoder(decoder, device="cpu").reconstruct(narrow, RATE)
    low = high_band.low_levels(torch.tensor(narrow)[None])[0]
    high = high_band.high_levels(torch.tensor(samples)[None])[0]
    level = _DECIBELS * low.logsumexp(-1, True)
    weights = torch.where(level > level.max() - _HEARD_DB, 1, 0.03)
    return torch.cat([low, high.maximum(high_band.top_level(low) - _DEEPEST), weights], -1).numpy()


def _read(pieces: Sequence[Piece], decoder: str | None, index: int, random: Generator) -> Samples:
    piece, decoder = pieces[index], decoder if random.random() < _DECODED_SHARE else None
    try:
        return _table(piece.clip, piece.start, None if piece.last else piece.seconds, decoder)
    except InputError as error:
        log.warning("Skipping %s", error)
        return np.zeros((1, BANDS + len(high_band.EDGES_HZ)), np.float32)


class _Crops(Crops):
    def __init__(self, source: Source, decoder: str | None) -> None:
        seconds = [piece.seconds for piece in source.pieces]
        super().__init__((np.array(seconds) * RATES.frames).astype(np.int64), source.recipe)
        self.window = Window(
            partial(_read, source.pieces, decoder), seconds, self.recipe, source.place
        )

    def read(self, positions: range) -> Callable[[], Batch]:
        steps = np.arange(2 * self.recipe.crop_frames)
        crops = [
            table[(2 * self.start(len(table) // 2, random) + steps) % len(table)]
            for table, random in self.window.draw(positions)
        ]
        batch = Batch(
            torch.zeros(0), torch.from_numpy(np.stack(crops))[None], torch.ones(1, 1), None
        )
        return lambda: batch


class HighBandTask(Task):
    recipe: HighBandRecipe

    def __init__(self, recipe: HighBandRecipe, runtime: Runtime, resumed: Path | None) -> None:
        self.recipe, self.runtime, self.network = recipe, runtime, bandwidth.build(recipe.high_band)
        if start := resumed or recipe.init:
            self.network.load_state_dict(bandwidth.load.__wrapped__(start).state_dict())
        self.objective = Objective("high_band", self.network, recipe, runtime)

    def hold_out(self, clips: Sequence[Clip]) -> None:
        self._held = [
            torch.from_numpy(_table(clip, 0, 10, self.recipe.decoder))[None] for clip in clips
        ]

    def crops(self, source: Source) -> Crops:
        return _Crops(source, self.recipe.decoder)

    def _error(self, table: Tensor) -> Tensor:
        low, high, weights = table.tensor_split([BANDS, -1], -1)
        error: Tensor = ((self.network(low) - high).abs() * weights).mean()
        return error

    def losses(
        self, batch: Batch, step: int, progress: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        table = batch.states[0]
        # Each crop gets another microphone, or it would learn to recognise those that it knows.
        colour = _COLOURING * torch.randn(len(table), 1, BANDS, device=table.device)
        noise = colour + _JITTER * torch.randn_like(table[..., :BANDS])
        with self.runtime.autocast():
            terms = {
                "levels": self._error(table + functional.pad(noise, (0, table.shape[-1] - BANDS)))
            }
        return self.objective(terms, lambda: batch.audio, batch.audio, step, progress)

    @torch.no_grad()
    def validate(self) -> Validation:
        errors = [
            float(self._error(table.to(self.runtime.device))) / float(table[..., -1].mean())
            for table in self._held
        ]
        error = _DECIBELS * float(np.mean(errors))
        return Validation({"error_db": error}, error)

    def export(self, folder: Path) -> None:
        half = self.recipe.half_precision_weights
        models.save(self.network, self.recipe.high_band, folder / bandwidth.CONFIG, half=half)
