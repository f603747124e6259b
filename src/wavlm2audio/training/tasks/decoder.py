"""Training a module's decoder, wherever its features come from."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from wavlm2audio.errors import InputError
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.module import VocoderModule
from wavlm2audio.storage import models
from wavlm2audio.training.data.batches import Batch, Crops
from wavlm2audio.training.data.perturb import Perturber
from wavlm2audio.training.losses.objective import Objective
from wavlm2audio.training.recipe import VocoderRecipe
from wavlm2audio.training.tasks.base import Task
from wavlm2audio.training.tasks.imitation import imitate
from wavlm2audio.training.tasks.validation import Validation, ValidationSet
from wavlm2audio.vocoder import load_module

_SAMPLE_FRAMES = 16_000
_PITCHED = 0.25
_PITCHED_UNITS = 0.85  # They hold no pitch, so a crop without a track teaches little.


class DecoderTask(Task):
    recipe: VocoderRecipe
    held: ValidationSet
    hard: ValidationSet | None = None

    def __init__(
        self, recipe: VocoderRecipe, runtime: Runtime, module: VocoderModule, *, continued: bool
    ) -> None:
        """A `continued` module has been trained on these features already."""
        self.recipe, self.runtime, self.module, self.continued = recipe, runtime, module, continued
        if recipe.perturbed and (module.unmixer or module.embeddings or not continued):
            raise InputError(f"perturbed needs the features of {recipe.init}, and no unmixer.")
        self._states: Tensor | None = None  # (layers, frames, width)
        usual = _PITCHED_UNITS if module.embeddings else _PITCHED
        self._pitched = usual if recipe.pitched is None else recipe.pitched
        module.generator.parametrise()
        self.objective = Objective("generator", module, recipe, runtime)

    @torch.no_grad()
    def prepare(self, crops: Crops) -> None:
        module = self.module
        if self.continued and (module.unmixer or self.recipe.fusion_learning_rate == 0):
            return
        batches = [batch.states.to(self.runtime.device) for batch in crops.sample(_SAMPLE_FRAMES)]
        states = torch.cat(batches, 1)
        if not self.continued:
            inputs = module.adapt(module.fuse(states))
            module.generator.standardise(inputs.flatten(0, 1), self.recipe.whitening)
            if self.recipe.imitates and self.recipe.init:
                imitate(module, load_module(self.recipe.init), crops.in_hand(), self.runtime)
        self._states = None if module.unmixer or module.embeddings else states.flatten(1, 2)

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
            features = module.adapt(self._perturb(module.fuse(batch.states)))
            terms, render = module.generator.losses(
                features, target, batch.gains, batch.pitch, self._pitched
            )
        return self.objective(terms, render, target, step, progress)

    def validate(self) -> Validation:
        module = self.module

        def rebuild(states: Tensor, target: Tensor, *, pitched: bool = False) -> Tensor:
            pitch = module.pitch(target[None]).to(states.device) if pitched else None
            with self.runtime.autocast():
                return module.generate(module.fuse(states[:, None]), None, pitch)

        validation = self.held.score(rebuild)
        if module.generator.takes_pitch:
            scores = self.held.score(partial(rebuild, pitched=True)).scores
            validation.scores |= {f"{name}_with_pitch": value for name, value in scores.items()}
        if self.hard:
            scores = self.hard.score(rebuild).scores
            validation.scores |= {f"{name}_when_hard": value for name, value in scores.items()}
        if encoder := module.config.encoder:
            layers = (f"layer_{number}" for number in encoder.layers)
            validation.weights = dict(zip(layers, module.origin.weights, strict=True))
        return validation

    @torch.no_grad()
    def export(self, folder: Path) -> None:
        module = self.module
        if self._states is not None:  # The features change as their fusion weights are learned.
            module.statistics.fit(module.fusion(self._states))
        half = self.recipe.half_precision_weights
        models.save(module, module.config, folder / models.CONFIG, half=half)
