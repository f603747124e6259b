"""What a live stream knows so far of its speaker: level, hum, pitch and mean features."""

import math
from collections import deque

import numpy as np
import torch
from torch import Tensor

from wavlm2audio.conversion.speaker import pitch_range
from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.pitch import hum_of

# In blocks of 60 ms.
_FLOOR_BLOCKS, _LEVEL_BLOCKS, _HANGOVER_BLOCKS = 50, 40, 4
# Ratios of power.
_OVER_FLOOR = 5  # Less is hum, however periodic.
_USUAL_SNR, _LOUDEST_BLOCK = 300, 20
_VOICED = 0.7
_PITCH_STEPS, _RANGE_STEPS = 2000, 200
_HUM_STEPS = 400  # In fewer, a low voice that has not paused passes for hum.
_PRIOR_FRAMES, _MEAN_FRAMES = 12, 1000


class Level:
    """Whether anyone is speaking, and the gain that brings their speech to the reference level."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_FLOOR_BLOCKS)
        self._spoken: deque[float] = deque(maxlen=_LEVEL_BLOCKS)
        self._silent_for = _HANGOVER_BLOCKS

    @property
    def speaking(self) -> bool:
        return self._silent_for < _HANGOVER_BLOCKS

    def gain(self, power: float) -> float:
        """For a new block."""
        self._recent.append(power)
        usual = np.median(self._spoken) if self._spoken else _USUAL_SNR * min(self._recent)
        if not self._spoken:  # The stream may begin in the middle of a word.
            usual = min(usual, 4 * max(self._recent))
        return REFERENCE / math.sqrt(max(usual, power / _LOUDEST_BLOCK, 1e-14))

    def judge(self, voicing: float) -> None:
        """Takes the voicing of the last 60 ms whose pitch is known."""
        power = self._recent[max(-2, -len(self._recent))]
        self._silent_for += 1
        if voicing > _VOICED and power > _OVER_FLOOR * min(self._recent):
            self._spoken.append(power)
            self._silent_for = 0


class Hum:
    def __init__(self) -> None:
        self._low = torch.zeros(0)

    def estimate(self, low: Tensor, gain: float) -> Tensor:
        """From a new block's lowest bins. Both they and the result have its gain."""
        self._low = torch.cat([self._low, low / gain], 1)[:, -_HUM_STEPS:]
        return hum_of(self._low) * gain


class PitchRange:
    def __init__(self) -> None:
        self._octaves = torch.zeros(0)

    def add(self, contour: Tensor) -> None:
        voiced = contour[contour[:, 1] > _VOICED, 0].cpu()
        self._octaves = torch.cat([self._octaves, voiced])[-_PITCH_STEPS:]

    def estimate(self, contour: Tensor, target: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """A few words say little of a range, which is then taken to be the target's."""
        if not len(self._octaves):
            return contour[:, 0].mean(), target[1]
        median, spread = (x.to(contour) for x in pitch_range(self._octaves))
        return median, torch.lerp(target[1], spread, min(1, len(self._octaves) / _RANGE_STEPS))


class Mean:
    """Of the last 20 s or so of speech. Until there is some, it is the prior."""

    def __init__(self, prior: Tensor) -> None:
        self.value, self._frames = prior, _PRIOR_FRAMES

    def add(self, frames: Tensor) -> None:
        self._frames = min(self._frames + len(frames), _MEAN_FRAMES)
        self.value = self.value.lerp(frames.mean(0), len(frames) / self._frames)
