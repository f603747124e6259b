"""Training a decoder, with or without discriminators."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from wavlm2audio import checkpoint
from wavlm2audio.corpus.manifest import Clip
from wavlm2audio.nn.hifigan import HifiGan
from wavlm2audio.nn.spectral import COMPRESSION, Prediction, SpectralGenerator
from wavlm2audio.training.batches import Batch, Crops
from wavlm2audio.training.held_out import HeldOut
from wavlm2audio.training.objective import Objective
from wavlm2audio.training.recipe import SPECTRAL_LOSSES
from wavlm2audio.training.spectral_losses import magnitude_losses, phase_loss, ripple_loss, spectrum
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
        self.objective = Objective("generator", recipe, runtime)
        self.parts |= self.objective.parts
        self.settled_from = self.objective.settled_from

    def prepare(self, crops: Crops) -> None:
        self.start.standardise(crops)

    def _generator_input(self, states: Tensor) -> Tensor:
        adapted: Tensor = self.decoder.adapter(self.decoder.fusion(states))
        return adapted

    def losses(
        self, batch: Batch, step: int, progress: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        generator, target = self.decoder.generator, batch.audio.to(self.runtime.device).float()
        with self.runtime.autocast():
            features = self._generator_input(batch.states)
            if isinstance(generator, SpectralGenerator):
                prediction = generator.predict(features)
            else:
                output = self.decoder.fit_length(generator(features), target.shape[1])
        if not isinstance(generator, SpectralGenerator):  # It has nothing but audio to score.
            return self.objective({}, lambda: output, target, step, progress=1)
        if batch.boosts is not None:
            target = target * batch.boosts[:, None]
            gains = batch.boosts[:, None, None]
            prediction = Prediction(
                prediction.log_magnitude + gains.log(),
                prediction.low_band * gains[..., None] ** COMPRESSION,
            )
        terms = {}
        if any(self.objective.weights[name] for name in SPECTRAL_LOSSES):
            wanted = spectrum(target)
            terms = magnitude_losses(prediction.log_magnitude, wanted)
            terms["phase"] = phase_loss(prediction.low_band, wanted)
            terms["ripple"] = ripple_loss(prediction.log_magnitude, wanted)
        render = partial(generator.synthesise, prediction, _TRAINING_ITERATIONS)
        return self.objective(terms, render, target, step, progress)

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
