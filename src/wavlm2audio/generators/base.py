"""What a model, and its training, need of a generator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from torch import Tensor, nn

from wavlm2audio.generators.shortcut import Shortcut

Losses = dict[str, Tensor]


class Generator(nn.Module, ABC):
    LOSSES: ClassVar[tuple[str, ...]] = ()  # The names of its own.
    takes_pitch = False

    @abstractmethod
    def forward(
        self, features: Tensor, frames: Tensor | None = None, pitch: Tensor | None = None
    ) -> Tensor:
        """(batch, frames, inputs) to (batch, samples) at the reference level.

        There are hop samples for each frame, and may be a few more at the end. `pitch` is in
        Hz, twice for each frame.
        """

    def losses(
        self, features: Tensor, target: Tensor, gains: Tensor, pitch: Tensor | None, pitched: float
    ) -> tuple[Losses, Callable[[], Tensor]]:
        """Its own losses, and a way to make the audio for any others.

        Its output is multiplied by the (batch, 1) gains, as the target has been. `pitched` is
        the share of crops that get their track. The others teach it to do without one.
        """
        audio = self(features)[:, : target.shape[1]] * gains
        return {}, lambda: audio

    def standardise(self, frames: Tensor, strength: float) -> None:
        """Fits whatever it sets from a sample of its (frames, inputs) before training."""

    def adopt(self, shortcut: Shortcut) -> dict[str, object]:
        """Builds on it, if it can. Returns the settings that have changed."""
        return {}

    def parametrise(self) -> None:
        """Gives its weights the form in which they train best. Saving undoes it."""
