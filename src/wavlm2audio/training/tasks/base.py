"""What a run needs to know about the thing that it trains."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from wavlm2audio.corpus.clips import Clip
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.training.data import pieces
from wavlm2audio.training.data.batches import Batch, Crops
from wavlm2audio.training.data.sources import Source
from wavlm2audio.training.losses.objective import Objective
from wavlm2audio.training.recipe import Recipe
from wavlm2audio.training.tasks.validation import Validation


class Task(ABC):
    """A run calls these in order. A task that is resumed starts from its run's own model."""

    recipe: Recipe
    runtime: Runtime
    objective: Objective

    def select(self, clips: Sequence[Clip]) -> list[pieces.Piece]:
        return pieces.select(clips, self.recipe.hours, self.recipe.seed)

    def identity(self) -> dict[str, object]:
        """What a resumed run must find unchanged, beside its recipe and data."""
        return {}

    def initialise(self, pieces: Sequence[pieces.Piece], deadline: float) -> None:  # noqa: B027
        """Fits whatever it needs before it can read crops."""

    @abstractmethod
    def hold_out(self, clips: Sequence[Clip]) -> None:
        """Readies the clips that it will validate on."""

    @abstractmethod
    def crops(self, source: Source) -> Crops: ...

    def prepare(self, crops: Crops) -> None:  # noqa: B027
        """Fits whatever is set from the features before the first step."""

    @abstractmethod
    def losses(
        self, batch: Batch, step: int, progress: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The loss of each network that learns at this step, and the values to log.

        Each is a mean over the examples, so that batches can be split between processes.
        """

    @abstractmethod
    def validate(self) -> Validation: ...

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Writes the model as users load it."""
