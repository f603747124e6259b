"""A recipe's losses on audio, its discriminators, and the weighted sum of everything."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.training.losses import audio as losses
from wavlm2audio.training.losses import discriminators
from wavlm2audio.training.recipe import Recipe
from wavlm2audio.training.trainable import Trainable


class Objective:
    def __init__(self, name: str, module: nn.Module, recipe: Recipe, runtime: Runtime) -> None:
        self.name, self.recipe, self.runtime = name, recipe, runtime
        self.weights = recipe.losses.model_dump()
        self.on_audio = {name: loss for name, loss in losses.ON_AUDIO.items() if self.weights[name]}
        self.discriminators = discriminators.build(recipe.discriminators)
        rate, muon = recipe.learning_rate, recipe.optimiser == "muon"
        self.trainables = {name: Trainable(module, recipe, runtime, rate=rate, muon=muon)}
        # Before this step the objective is still changing, so early stopping waits.
        self.settled_from = 0
        if self.discriminators:
            rate = recipe.discriminator_learning_rate or rate
            critic = Trainable(self.discriminators, recipe, runtime, rate=rate, muon=False)
            self.trainables["discriminator"] = critic
            # New discriminators would give a trained generator nothing but noise to follow.
            catching_up = recipe.discriminator_warmup_steps if recipe.init else 0
            self.settled_from = recipe.warmup_steps + catching_up

    def __call__(
        self,
        terms: dict[str, Tensor],
        render: Callable[[], Tensor],
        target: Tensor,
        step: int,
        progress: float,
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Adds to `terms`, and answers as `Task.losses` does. Audio is made only if scored."""
        terms = {name: term for name, term in terms.items() if self.weights[name]}
        on_audio = self.on_audio if progress >= self.recipe.output_losses_from or not terms else {}
        judged = bool(self.discriminators) and step >= self.recipe.warmup_steps
        others, scores = {}, {}
        if on_audio or judged:
            output = render()
            terms = terms | {name: loss(output, target) for name, loss in on_audio.items()}
        if judged:
            with self.runtime.autocast():
                real, fake = ([each(x) for each in self.discriminators] for x in (target, output))
            others["discriminator"] = losses.discriminator_hinge(real, fake)
            for name, side in (("real_score", real), ("fake_score", fake)):
                scores[name] = -losses.generator_hinge(side) / len(side)
            if step >= self.settled_from:
                terms["adversarial"] = losses.generator_hinge(fake)
                terms["feature_matching"] = losses.feature_matching(real, fake)
        total = torch.stack([self.weights[name] * term for name, term in terms.items()]).sum()
        return {self.name: total, **others}, {"loss": total, **terms, **others, **scores}
