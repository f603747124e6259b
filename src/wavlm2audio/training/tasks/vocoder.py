"""Training a vocoder's module, with or without discriminators."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wavlm2audio.corpus.clips import Clip
from wavlm2audio.errors import InputError
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.config import parse_layers
from wavlm2audio.storage import encoders, models
from wavlm2audio.storage.encoders import EncoderSource
from wavlm2audio.training.data.batches import Batch, CachedCrops, Crops
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.perturb import Perturber
from wavlm2audio.training.data.pieces import Piece, as_pair
from wavlm2audio.training.data.rolling import RollingCrops
from wavlm2audio.training.data.sources import Source
from wavlm2audio.training.losses.objective import Objective
from wavlm2audio.training.recipe import VocoderRecipe
from wavlm2audio.training.tasks.base import Task
from wavlm2audio.training.tasks.initialisation import continues, new_module
from wavlm2audio.training.tasks.validation import Validation, ValidationSet
from wavlm2audio.vocoder import load_module

_SAMPLE_FRAMES = 16_000
_UNMIXER_FRAMES = 40_000


class VocoderTask(Task):
    recipe: VocoderRecipe

    def __init__(self, recipe: VocoderRecipe, runtime: Runtime, resumed: Path | None) -> None:
        self._source = source = EncoderSource.open(recipe.encoder)
        self.recipe, self.runtime = recipe, runtime
        start, depth = resumed or recipe.init, source.shape.num_hidden_layers
        donor, layers = load_module(start) if start else None, parse_layers(recipe.layers, depth)
        if donor and (resumed or recipe.layers_from_init) and donor.config.encoder.depth == depth:
            layers = donor.config.encoder.layers
        self.encoder = source.load(layers).to(runtime.device)
        reads = encoders.describe(self.encoder, source.name, source.revision)
        self._continued = continues(donor, reads)
        if resumed and donor:  # Its encoder's folder may have moved.
            self.module, donor.config = donor, donor.config.model_copy(update={"encoder": reads})
        else:
            self.module = new_module(recipe, self.encoder, reads, donor)
        same_unmixer = donor is not None and donor.config.unmixer == self.module.config.unmixer
        self._keeps_unmixer = self._continued and same_unmixer
        if recipe.perturbed and (self.module.unmixer or not self._continued):
            raise InputError(f"perturbed needs the features of {recipe.init}, and no unmixer.")
        self._states: Tensor | None = None  # (layers, frames, width)
        self.module.generator.parametrise()
        self.objective = Objective("generator", self.module, recipe, runtime)

    @torch.no_grad()
    def initialise(self, pieces: Sequence[Piece], deadline: float) -> None:
        """Fits the unmixer, on whole pieces, since the positional convolution spans 2.5 s."""
        unmixer, mixing = self.module.unmixer, self.encoder.mixing()
        if unmixer is None or mixing is None or self._keeps_unmixer:
            return
        encoder, convolved, states = self.runtime.prepared(self.encoder), [], []
        random = np.random.default_rng(self.recipe.seed)
        for piece in pieces:
            audio = as_pair(piece.read(self.recipe, random))[0][None].to(self.runtime.device)
            with self.runtime.autocast():
                convolved.append(encoder.convolve(audio, None, aligned=True))
                states.append(encoder.hidden_states(convolved[-1])[0])
            frames = sum(clip.shape[1] for clip in convolved)
            if frames >= _UNMIXER_FRAMES or time.monotonic() > deadline:
                break
        unmixer.fit(mixing, states, convolved)
        self.module.statistics.fit(torch.cat(states, 1)[0])

    def identity(self) -> dict[str, object]:
        return {"encoder_weights": self.encoder.fingerprint()}

    def hold_out(self, clips: Sequence[Clip]) -> None:
        self._extractor = Extractor(self.encoder, self.runtime, self.module.unmixer)
        self._held = ValidationSet(clips, self._extractor)

    def crops(self, source: Source) -> Crops:
        recipe, own, layers = self.recipe, self._extractor, source.cache_place.layers
        filler = Extractor(self._source.load(layers), self.runtime) if layers else own
        fits = source.gigabytes(filler) <= recipe.cache_gigabytes
        if fits or (recipe.minutes and recipe.cache_gigabytes):
            return CachedCrops(source.cached(filler), own.names, recipe)
        tracked = self.module.generator.takes_pitch
        return RollingCrops(source.pieces, own, recipe, source.place, tracked=tracked)

    @torch.no_grad()
    def prepare(self, crops: Crops) -> None:
        module = self.module
        if self._continued and (module.unmixer or self.recipe.fusion_learning_rate == 0):
            return
        batches = [batch.states.to(self.runtime.device) for batch in crops.sample(_SAMPLE_FRAMES)]
        states = torch.cat(batches, 1)
        if not self._continued:
            inputs = module.adapt(module.fusion(states))
            module.generator.standardise(inputs.flatten(0, 1), self.recipe.whitening)
        self._states = None if module.unmixer else states.flatten(1, 2)

    @cached_property
    def _perturb(self) -> Callable[[Tensor], Tensor]:
        if not self.recipe.perturbed:
            return lambda features: features
        return Perturber(self.module.statistics, self.recipe.perturbed)

    def losses(
        self, batch: Batch, step: int, progress: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        module, target = self.module, batch.audio * batch.gains
        with self.runtime.autocast():
            features = module.adapt(self._perturb(module.fusion(batch.states)))
            terms, render = module.generator.losses(features, target, batch.gains, batch.pitch)
        return self.objective(terms, render, target, step, progress)

    def validate(self) -> Validation:
        module = self.module

        def rebuild(states: Tensor, target: Tensor, *, pitched: bool = False) -> Tensor:
            pitch = module.pitch(target[None]).to(states.device) if pitched else None
            with self.runtime.autocast():
                return module.generate(module.fusion(states[:, None]), None, pitch)

        validation, origin = self._held.score(rebuild), module.origin
        if module.generator.takes_pitch:
            scores = self._held.score(partial(rebuild, pitched=True)).scores
            validation.scores |= {f"{name}_with_pitch": value for name, value in scores.items()}
        layers = (f"layer_{number}" for number in origin.encoder.layers)
        validation.weights = dict(zip(layers, origin.weights, strict=True))
        return validation

    @torch.no_grad()
    def export(self, folder: Path) -> None:
        module = self.module
        if self._states is not None:  # The features change as their fusion weights are learned.
            module.statistics.fit(module.fusion(self._states))
        half = self.recipe.half_precision_weights
        models.save(module, module.config, folder / models.CONFIG, half=half)
