"""How long a run lasts, and its learning rate along the way."""

from dataclasses import dataclass

from wavlm2audio.training.recipe import Recipe

_DECAYING_SHARE = 0.7


@dataclass(frozen=True)
class Schedule:
    """A pure function of progress, so no process can step it twice, or forget to."""

    recipe: Recipe
    steps_per_epoch: int

    @property
    def total_steps(self) -> int | None:
        epochs = self.recipe.epochs
        return self.recipe.steps or (epochs * self.steps_per_epoch if epochs else None)

    def progress(self, step: int, seconds: float, budget: float) -> float:
        """From 0 to 1, by whichever of the steps and the time runs out first."""
        by_steps = step / self.total_steps if self.total_steps else 0
        by_time = seconds / max(budget, 1e-3) if step else 0
        return min(1, max(by_steps, by_time))

    def factor(self, step: int, progress: float) -> float:
        """What the learning rate is multiplied by, after `step` steps."""
        ramp = min(1, (step + 1) / max(1, self.recipe.ramp_steps))
        if self.recipe.schedule == "exponential":
            return ramp * self.recipe.decay ** (step // self.steps_per_epoch)
        return min(ramp, (1 - progress) / _DECAYING_SHARE)

    def validates_after(self, step: int) -> bool:
        return step % (self.recipe.validate_every or self.steps_per_epoch) == 0
