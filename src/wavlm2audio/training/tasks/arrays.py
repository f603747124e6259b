"""Training a decoder on features that the user has computed."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor

from wavlm2audio.corpus.clips import Clip
from wavlm2audio.dsp import loudness
from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.retiming import Retimer
from wavlm2audio.errors import InputError
from wavlm2audio.generators.shortcut import Shortcut
from wavlm2audio.generators.spectral import SpectralGenerator
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.nn.regression import ridge
from wavlm2audio.training.data import arrays
from wavlm2audio.training.data import pieces as cutting
from wavlm2audio.training.data.batches import Crops
from wavlm2audio.training.data.pieces import RATES, Piece, as_pair
from wavlm2audio.training.data.rolling import Fresh, RollingCrops
from wavlm2audio.training.data.sources import Source
from wavlm2audio.training.recipe import VocoderRecipe
from wavlm2audio.training.tasks.decoder import DecoderTask
from wavlm2audio.training.tasks.initialisation import continues, load_donor, new_module
from wavlm2audio.training.tasks.validation import ValidationSet

log = logging.getLogger(__name__)

_SAMPLE = 100  # Pieces.
_MOST_GAIN = 300
_MOST_INPUTS = 1024


def _pair(found: arrays.Survey, retimer: Retimer, piece: Piece) -> tuple[Tensor, Tensor]:
    """A piece's frames at the model's rate, and its audio at its own level."""
    first = round(piece.start * RATES.frames)
    samples = Piece(piece.clip, first / RATES.frames, piece.seconds, piece.last).samples()
    audio = as_pair(samples, raw=True)[0]
    values = retimer.window(found.array(piece.clip), first, first + len(audio) // RATES.input_hop)
    if not values.isfinite().all():
        raise InputError(f"{found.files[piece.clip.name]} has values that are NaN or infinite.")
    return values, audio


def _gain(audio: Tensor) -> float:
    return min(REFERENCE / float(loudness.rms(audio[None])), _MOST_GAIN)


def _hold_level(features: Sequence[Tensor], clips: Sequence[Tensor]) -> bool:
    """Whether they give a frame's own level as well as its level within the clip."""
    rows, levels, half = [], [], -(-len(clips) // 2)
    for values, clip in zip(features, clips, strict=True):
        relative = loudness.rms(clip.view(-1, RATES.input_hop) * (gain := _gain(clip)))
        heard = (relative[:, 0] >= min(REFERENCE / 30, float(relative.max()))).nonzero()[::3, 0]
        rows.append(values[heard, :_MOST_INPUTS])
        levels.append(torch.cat([relative / gain, relative], 1)[heard].log())
    weight, bias = ridge(torch.cat(rows[:half]), torch.cat(levels[:half]), 0.01)
    errors = torch.cat(rows[-half:]) @ weight.T + bias - torch.cat(levels[-half:])
    own, in_clip = errors.square().mean(0).tolist()
    return bool(own <= 1.05 * in_clip)


def _fresh(
    found: arrays.Survey,
    retimer: Retimer,
    piece: Piece,
    _: Generator | None,
    *,
    holds_level: bool,
    tracked: bool,
) -> Fresh:
    values, audio = _pair(found, retimer, piece)
    fresh = Fresh.of(values[None], audio * (gain := _gain(audio)), tracked=tracked)
    if holds_level:
        fresh.target, fresh.gain = fresh.target / gain, gain
    return fresh


class ArraysTask(DecoderTask):
    """Nothing is augmented, because only the user can compute the features again."""

    def __init__(
        self,
        recipe: VocoderRecipe,
        runtime: Runtime,
        resumed: Path | None,
        clips: Sequence[Clip],
        held: Sequence[Clip],
    ) -> None:
        files = arrays.find(Path(recipe.features or ""), [*clips, *held])
        self._pieces = cutting.select(clips, recipe.hours, recipe.seed)
        used = {piece.clip.name: piece.clip for piece in self._pieces}
        self.found = found = arrays.survey(files, [*used.values(), *held], recipe.frame_rate)
        donor = load_donor(recipe, resumed)
        features = {"arrays": found.layout, "units": found.units}
        continued = continues(donor, features)
        if continued and donor:
            features = {"arrays": donor.config.arrays, "units": donor.config.units}
        module = donor if resumed and donor else new_module(recipe, features, donor, None)
        super().__init__(recipe, runtime, module, continued=continued)
        log.info("The features are %s.", module.config.subject)

    def select(self, clips: Sequence[Clip]) -> list[Piece]:
        return self._pieces

    def identity(self) -> dict[str, object]:
        return {"arrays": self.found.layout.model_dump_json(), "codebook_size": self.found.units}

    @torch.no_grad()
    def initialise(self, pieces: Sequence[Piece], deadline: float) -> None:
        if self.continued:
            return
        module, config, device = self.module, self.module.config, self.runtime.device
        values, clips = zip(
            *(_pair(self.found, module.retimer, p) for p in pieces[:_SAMPLE]), strict=True
        )
        rows = [module.adapt(each[None].to(device))[0].cpu() for each in values]
        holds = _hold_level(rows, clips)
        targets = [clip * (1 if holds else _gain(clip)) for clip in clips]
        changes: dict[str, object] = {}
        fitted = partial(Shortcut.fitted, audio=targets, step=RATES.output_hop // 2)
        if not (module.embeddings or module.adapter) and (shortcut := fitted(rows)):
            # Higher bands hold whatever this corpus's codec or resampler left there.
            module.retimer.used = shortcut.bands_in_reach(config.width)
            if module.retimer.used:
                shortcut = fitted(list(map(module.retimer.in_use, rows))) or shortcut
            changes = module.generator.adopt(shortcut)
        if holds and isinstance(module.generator, SpectralGenerator):
            # The postfilter would take a quiet recording for a pause.
            module.generator.texture = changes["texture"] = 0
        learned = {"holds_level": holds, "used": module.retimer.used}
        updates = {
            "arrays": self.found.layout.model_copy(update=learned),
            "generator": config.generator.model_copy(update=changes),
        }
        module.config = config.model_copy(update=updates)

    def _read(self, *, tracked: bool) -> "partial[Fresh]":
        module = self.module
        return partial(
            _fresh, self.found, module.retimer, holds_level=module.holds_level, tracked=tracked
        )

    def hold_out(self, clips: Sequence[Clip]) -> None:
        def read(piece: Piece) -> tuple[Tensor, Tensor]:
            fresh = self._read(tracked=False)(piece, None)
            states = torch.from_numpy(fresh.source).to(self.runtime.device)
            return states, torch.from_numpy(fresh.target).flatten()

        self.held = ValidationSet(clips, read)

    def crops(self, source: Source) -> Crops:
        return RollingCrops(
            source, self._read(tracked=self.module.generator.takes_pitch), Tensor.detach
        )
