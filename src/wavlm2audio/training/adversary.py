"""A recipe's discriminators, and the losses that they add."""

from typing import NamedTuple

from torch import Tensor

from wavlm2audio.runtime import Runtime
from wavlm2audio.training import discriminators, losses
from wavlm2audio.training.recipe import Recipe
from wavlm2audio.training.task import Part


class Verdict(NamedTuple):
    terms: dict[str, Tensor]  # The generator's.
    own: dict[str, Tensor]  # The discriminators' loss, under their part's name.
    scores: dict[str, Tensor]


class Adversary:
    def __init__(self, recipe: Recipe, runtime: Runtime) -> None:
        self.judges, self.runtime = discriminators.build(recipe.discriminators), runtime
        self.parts: dict[str, Part] = {}
        self.starts, self.settled_from = recipe.warmup_steps, 0
        if self.judges:
            rate = recipe.discriminator_learning_rate or recipe.learning_rate
            self.parts["discriminator"] = Part(self.judges, recipe, runtime, rate=rate, muon=False)
            # New discriminators would give a trained generator nothing but noise to follow.
            catching_up = recipe.discriminator_warmup_steps if recipe.init else 0
            self.settled_from = recipe.warmup_steps + catching_up

    def judges_at(self, step: int) -> bool:
        return bool(self.judges) and step >= self.starts

    def __call__(self, output: Tensor | None, target: Tensor, step: int) -> Verdict:
        if not self.judges_at(step):
            return Verdict({}, {}, {})
        with self.runtime.autocast():
            real, fake = ([judge(x) for judge in self.judges] for x in (target, output))
        terms = {}
        if step >= self.settled_from:
            terms["adversarial"] = losses.generator_hinge(fake)
            terms["feature_matching"] = losses.feature_matching(real, fake)
        sides = {"real_score": real, "fake_score": fake}
        scores = {name: -losses.generator_hinge(side) / len(side) for name, side in sides.items()}
        return Verdict(terms, {"discriminator": losses.discriminator_hinge(real, fake)}, scores)
