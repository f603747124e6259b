"""Training a decoder, with or without discriminators."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from wavlm2audio import checkpoint
from wavlm2audio.corpus.manifest import Clip
from wavlm2audio.nn.hifigan import HifiGan
from wavlm2audio.nn.spectral import SpectralGenerator
from wavlm2audio.training import losses
from wavlm2audio.training.adversary import Adversary
from wavlm2audio.training.batches import Batch, Crops
from wavlm2audio.training.held_out import HeldOut
from wavlm2audio.training.recipe import SPECTRAL_LOSSES
from wavlm2audio.training.spectral_losses import magnitude_losses, phase_loss
from wavlm2audio.training.start import Start
from wavlm2audio.training.task import Part, Task, Validation

_TRAINING_ITERATIONS = 4


class VocoderTask(Task):
    def __init__(self, start: Start, held: Sequence[Clip]) -> None:
        recipe, runtime = start.recipe, start.frozen.runtime
        self.recipe, self.runtime, self.start = recipe, runtime, start
        self.decoder, self.frozen = start.decoder, start.frozen
        self._held = HeldOut(held, self.frozen)
        if isinstance(self.decoder.generator, HifiGan):
            for layer in list(self.decoder.generator.modules()):
                if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
                    weight_norm(layer)
        rate, muon = recipe.learning_rate, recipe.optimiser == "muon"
        self.parts = {"generator": Part(self.decoder, recipe, runtime, rate=rate, muon=muon)}
        self.adversary = Adversary(recipe, runtime)
        self.parts |= self.adversary.parts
        self.settled_from = self.adversary.settled_from

    def prepare(self, crops: Crops) -> None:
        self.start.standardise(crops)

    def _generator_input(self, states: Tensor) -> Tensor:
        adapted: Tensor = self.decoder.adapter(self.decoder.fusion(states))
        return adapted

    def losses(
        self, batch: Batch, step: int, progress: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        weights, generator = self.recipe.losses.model_dump(), self.decoder.generator
        target = batch.audio.to(self.runtime.device).float()
        late = progress >= self.recipe.output_losses_from or isinstance(generator, HifiGan)
        late = late and any(weights[name] for name in losses.ON_AUDIO)
        terms: dict[str, Tensor] = {}
        output = None
        with self.runtime.autocast():
            features = self._generator_input(batch.states(self.frozen))
            if isinstance(generator, SpectralGenerator):
                prediction = generator.predict(features)
                if late or self.adversary.judges_at(step):
                    output = generator.synthesise(prediction, _TRAINING_ITERATIONS)
            else:
                output = self.decoder.fit_length(generator(features), target.shape[1])
        if any(weights[name] for name in SPECTRAL_LOSSES):
            terms |= magnitude_losses(prediction.log_magnitude, target)
            terms["phase"] = phase_loss(prediction.low_band, target)
        if late and output is not None:
            terms |= losses.on_audio(output, target, weights)
        verdict = self.adversary(output, target, step)
        terms |= verdict.terms
        total = losses.weighted(terms, weights)
        logged = {"loss": total, **terms, **verdict.own, **verdict.scores}
        return {"generator": total, **verdict.own}, logged

    def validate(self) -> Validation:
        def rebuild(states: Tensor, samples: int) -> Tensor:
            with self.runtime.autocast():
                made = self.decoder.generator(self._generator_input(states))
            return self.decoder.fit_length(made, samples)

        validation, origin = self._held.score(self.decoder, rebuild), self.decoder.origin
        layers = (f"layer_{number}" for number in origin.encoder.layers)
        validation.weights = dict(zip(layers, origin.weights, strict=True))
        return validation

    @torch.no_grad()
    def export(self, folder: Path) -> None:
        self.start.update_statistics()
        checkpoint.save_decoder(self.decoder, folder, half=self.recipe.half_precision_weights)
