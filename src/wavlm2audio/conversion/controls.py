"""What a user may ask of a conversion."""

from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor

from wavlm2audio.errors import InputError
from wavlm2audio.settings import Method

_RANGES = {"strength": (0, 1), "pitch": (-24, 24), "speed": (0.25, 4)}
_OCTAVES = -0.5, 4.2  # 39 to 1,010 Hz.


@dataclass(frozen=True)
class Controls:
    method: Method = "auto"
    strength: float = 1
    seed: int = 0
    pitch: float = 0  # In semitones.
    keep_pitch: bool = False
    speed: float = 1

    def __post_init__(self) -> None:
        if self.method not in get_args(Method):
            raise InputError(f"The method must be one of {', '.join(get_args(Method))}.")
        for name, (low, high) in _RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise InputError(f"The {name} must be from {low} to {high}, not {value}.")

    def contour(self, own: Tensor, moved: list[tuple[Tensor, float]]) -> Tensor:
        """From the source's contour, and its octaves in each voice's range with their weights."""
        octaves, voicing = own.unbind(-1)
        if not self.keep_pitch:
            octaves = mixed(octaves, moved)
        return torch.stack([(octaves + self.pitch / 12).clamp(*_OCTAVES), voicing], -1)


def mixed(own: Tensor, others: list[tuple[Tensor, float]]) -> Tensor:
    """`own` has whatever weight the others leave."""
    return own + sum(weight * (other - own) for other, weight in others)


def parse_share(entry: str) -> tuple[str, float]:
    name, _, weight = entry.rpartition(":")
    try:
        return name, float(weight if name else "")
    except ValueError as error:
        raise InputError(f"A blend is VOICE:WEIGHT, not {entry!r}.") from error
