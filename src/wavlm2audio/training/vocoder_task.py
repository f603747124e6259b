"""Training a decoder, with or without discriminators."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from wavlm2audio import audio, checkpoint
from wavlm2audio.corpus.manifest import Clip
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation import perceptual
from wavlm2audio.nn.hifigan import HifiGan
from wavlm2audio.nn.spectral import SpectralGenerator
from wavlm2audio.training import discriminators, losses
from wavlm2audio.training.batches import Batch
from wavlm2audio.training.pieces import as_pair
from wavlm2audio.training.recipe import SPECTRAL_LOSSES
from wavlm2audio.training.spectral_losses import spectral_losses
from wavlm2audio.training.start import Start
from wavlm2audio.training.task import Part, Task, Validation

log = logging.getLogger(__name__)

_TRAINING_ITERATIONS = 4
_VALIDATION_SECONDS = 10
_EXAMPLES = 3


class VocoderTask(Task):
    def __init__(self, start: Start, held: Sequence[Clip]) -> None:
        recipe, runtime = start.recipe, start.frozen.runtime
        self.recipe, self.runtime, self.start = recipe, runtime, start
        self.decoder, self.frozen = start.decoder, start.frozen
        self._held = self._encode(held)
        if isinstance(self.decoder.generator, HifiGan):
            for layer in list(self.decoder.generator.modules()):
                if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
                    weight_norm(layer)
        rate, muon = recipe.learning_rate, recipe.optimiser == "muon"
        self.parts = {"generator": Part(self.decoder, recipe, runtime, rate=rate, muon=muon)}
        self.judges = discriminators.build(recipe.discriminators)
        if self.judges:
            rate = recipe.discriminator_learning_rate or rate
            self.parts["discriminator"] = Part(self.judges, recipe, runtime, rate=rate, muon=False)
            # New discriminators would give a trained generator nothing but noise to follow.
            catching_up = recipe.discriminator_warmup_steps if recipe.init else 0
            self.settled_from = recipe.warmup_steps + catching_up

    def _encode(self, clips: Sequence[Clip]) -> list[tuple[Tensor, audio.Samples]]:
        encoded = []
        for clip in clips:
            try:
                source, target = as_pair(audio.read(clip.path, 0, _VALIDATION_SECONDS))
            except InputError as error:
                log.warning("Skipping %s", error)
                continue
            encoded.append((self.frozen(torch.from_numpy(source)[None]).half(), target))
        if not encoded:
            raise InputError("None of the validation clips can be read.")
        return encoded

    def _generator_input(self, states: Tensor) -> Tensor:
        adapted: Tensor = self.decoder.adapter(self.decoder.fusion(states))
        return adapted

    def losses(
        self, batch: Batch, step: int, progress: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        weights, generator = self.recipe.losses.model_dump(), self.decoder.generator
        target = batch.audio.to(self.runtime.device).float()
        judged = bool(self.judges) and step >= self.recipe.warmup_steps
        late = progress >= self.recipe.output_losses_from or isinstance(generator, HifiGan)
        on_audio = {name: loss for name, loss in losses.ON_AUDIO.items() if weights[name] and late}
        terms: dict[str, Tensor] = {}
        with self.runtime.autocast():
            features = self._generator_input(batch.states(self.frozen))
            if isinstance(generator, SpectralGenerator):
                prediction = generator.predict(features)
                if judged or on_audio:
                    output = generator.synthesise(prediction, _TRAINING_ITERATIONS)
            else:
                output = self.decoder.fit_length(generator(features), target.shape[1])
        if any(weights[name] for name in SPECTRAL_LOSSES):
            terms |= spectral_losses(prediction, target)
        terms |= {name: loss(output, target) for name, loss in on_audio.items()}
        others, logged = {}, {}
        if judged:
            with self.runtime.autocast():
                real, fake = ([judge(x) for judge in self.judges] for x in (target, output))
            others["discriminator"] = losses.discriminator_hinge(real, fake)
            for name, side in (("real_score", real), ("fake_score", fake)):
                logged[name] = -losses.generator_hinge(side) / len(side)
            if step >= self.settled_from:
                terms["adversarial"] = losses.generator_hinge(fake)
                terms["feature_matching"] = losses.feature_matching(real, fake)
        total = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
        return {"generator": total, **others}, {"loss": total, **terms, **others, **logged}

    @torch.no_grad()
    def validate(self) -> Validation:
        scores: dict[str, list[float]] = {"mel": [], "pesq": [], "stoi": []}
        examples: dict[str, audio.Samples] = {}
        self.decoder.eval()
        for index, (states, target) in enumerate(self._held):
            with self.runtime.autocast():
                made = self.decoder.generator(self._generator_input(states))
            made = self.decoder.fit_length(made, len(target))[0].cpu()
            scores["mel"].append(float(losses.mel(made, torch.from_numpy(target))))
            for measure in (perceptual.pesq, perceptual.stoi):
                with contextlib.suppress(perceptual.UnscorableError):
                    scores[measure.__name__].append(measure(target, made.numpy()))
            if index < _EXAMPLES:
                examples |= {f"original/{index}": target, f"rebuilt/{index}": made.numpy()}
        self.decoder.train()
        means = {name: float(np.mean(values)) for name, values in scores.items() if values}
        origin = self.decoder.origin
        weights = {
            f"layer_{n}": w for n, w in zip(origin.encoder.layers, origin.weights, strict=True)
        }
        return Validation(means, means["mel"], examples, weights)

    @torch.no_grad()
    def export(self, folder: Path) -> None:
        self.start.update_statistics()
        checkpoint.save_decoder(self.decoder, folder, half=self.recipe.half_precision_weights)
