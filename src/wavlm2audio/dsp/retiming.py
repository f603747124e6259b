"""Brings frames at any rate to a decoder's own, with several side by side if they come faster."""

import math
from fractions import Fraction
from typing import Any, TypeVar

import torch
from torch import Tensor

Length = TypeVar("Length", int, Tensor)


class Retimer:
    def __init__(
        self, rate: float, wanted: int, *, discrete: bool, used: int | None = None
    ) -> None:
        """Values are interpolated, unless `discrete`. Those past the `used` ones become zeros."""
        self.used = used
        self.ratio = Fraction(rate).limit_denominator(4096) / wanted
        self.stack, self.discrete = math.ceil(self.ratio), discrete

    def length(self, frames: Length, steps: int = 1) -> Length:
        """How many steps the frames last, with `steps` of them in each wanted frame."""
        given, wanted = self.ratio.numerator, self.ratio.denominator * steps
        return (frames * wanted + given - 1) // given

    def _places(self, start: int, stop: int) -> Tensor:
        steps = torch.arange(start * self.stack, stop * self.stack, dtype=torch.float64)
        return (steps + 0.5) * float(self.ratio / self.stack) - 0.5

    def __call__(self, x: Tensor, frames: Tensor | None = None) -> Tensor:
        """(batch, frames, width) to (batch, wanted frames, stack width)."""
        ends = torch.full(x.shape[:1], x.shape[1]) if frames is None else frames.cpu()
        return self._at(x, self._places(0, self.length(x.shape[1])), ends)

    def window(self, array: Any, start: int, stop: int) -> Tensor:
        """Those wanted frames of one clip, reading only what they need of a mapped array."""
        places = self._places(start, stop)
        first = min(max(0, int(places[0])), len(array) - 1)
        rows = array[first : int(places[-1]) + 2].astype("float32")
        x = torch.from_numpy(rows.reshape(1, len(rows), -1))
        return self._at(x, places - first, torch.tensor([len(rows)]))[0]

    def _at(self, x: Tensor, places: Tensor, ends: Tensor) -> Tensor:
        last = ends[:, None] - 1
        places = torch.minimum(places.clamp(min=0), last.to(places.dtype))

        def taken(indices: Tensor) -> Tensor:
            return x.gather(1, indices.to(x.device)[..., None].expand(-1, -1, x.shape[2]))

        if self.discrete:
            made = taken((places + 0.5).long())
        else:
            before = places.long()
            low, high = taken(before), taken(torch.minimum(before + 1, last))
            made = low + (high - low) * (places - before).to(x.dtype).to(x.device)[..., None]
        return self.in_use(made.reshape(x.shape[0], -1, self.stack * x.shape[2]))

    def in_use(self, retimed: Tensor) -> Tensor:
        if self.used is None:
            return retimed
        columns = torch.arange(retimed.shape[-1], device=retimed.device)
        return retimed * (columns % (retimed.shape[-1] // self.stack) < self.used)
