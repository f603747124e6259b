"""What the methods know of some speech, and of the person who speaks it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.conversion import space
from wavlm2audio.conversion.transport import Gaussian
from wavlm2audio.dsp.padding import valid

_SYLLABLE_FRAMES = 11
_SPOKEN_DB = 35
_NEIGHBOURS = 4
_PITCH_COST = 0.4  # For each octave.


class Matches(NamedTuple):
    """For each frame, means over its nearest frames of another speaker."""

    mel: Tensor
    closeness: Tensor  # (..., frames, 1): the cosine.
    places: Tensor


def _pitch_costs(wanted: Tensor, offered: Tensor) -> Tensor:
    """Between the frames of two contours, in units of cosine."""
    rows, columns = (torch.unflatten(x, 1, (-1, 2)).mean(2) for x in (wanted, offered))
    octaves, voicing = (rows[..., None, i] - columns[:, None, :, i] for i in range(2))
    both_voiced = rows[..., None, 1] * columns[:, None, :, 1]
    return _PITCH_COST * (octaves.abs().clamp(max=0.7) * both_voiced + voicing.abs() / 2)


@dataclass(frozen=True, eq=False)
class Reference:
    """A batch of speakers' frames, to match and to copy."""

    keys: Tensor  # (batch, frames, width)
    mel: Tensor
    contour: Tensor
    mean_mel: Tensor  # (batch, 1, SIZE)
    frames: Tensor | None = None  # Of each, if they are padded.

    @cached_property
    def valid(self) -> Tensor | None:
        return None if self.frames is None else valid(self.frames, self.keys.shape[1])

    def cosines(self, queries: Tensor) -> Tensor:
        cosines = queries.to(self.keys.dtype) @ self.keys.mT
        return cosines if self.valid is None else cosines.masked_fill(~self.valid[:, None], -1)

    def match(self, queries: Tensor, contour: Tensor | None = None) -> Matches:
        return self.best(self.cosines(queries), contour)

    def best(self, cosines: Tensor, contour: Tensor | None = None) -> Matches:
        """With the wanted contour, frames near its pitch and voicing are preferred."""
        scores = cosines if contour is None else cosines - _pitch_costs(contour, self.contour)
        places = scores.topk(min(_NEIGHBOURS, self.keys.shape[1])).indices
        closeness = cosines.gather(-1, places).float().mean(-1, True)
        return Matches(self.nearest(self.mel, places), closeness, places)

    @staticmethod
    def nearest(values: Tensor, places: Tensor) -> Tensor:
        clips = torch.arange(len(values), device=values.device)[:, None, None]
        return values[clips, places].mean(2)


@dataclass(frozen=True, eq=False)
class Speech:
    content: Tensor  # (frames, width): the middle layer, on which frames are matched.
    mel: Tensor  # (frames, 128): the low layers, in the mel space.
    contour: Tensor  # (2 frames, 2)

    @classmethod
    def joined(cls, parts: Sequence["Speech"]) -> "Speech":
        fields = zip(*((part.content, part.mel, part.contour) for part in parts), strict=True)
        return cls(*map(torch.cat, fields))

    @cached_property
    def weights(self) -> Tensor:
        """Each frame's share in an average. Pauses say nothing about a speaker."""
        levels = self.mel.mean(-1)[None]
        levels = functional.avg_pool1d(
            levels, _SYLLABLE_FRAMES, 1, _SYLLABLE_FRAMES // 2, False, False
        )
        weights = (4 * (levels[0] - levels.max() + 1.5)).sigmoid()
        return weights / weights.sum()

    @cached_property
    def mean_content(self) -> Tensor:
        return self.weights @ self.content

    @cached_property
    def mean_mel(self) -> Tensor:
        return self.weights @ self.mel

    @cached_property
    def gaussian(self) -> Gaussian:
        return Gaussian.of(self.mel, self.weights)

    @cached_property
    def keys(self) -> Tensor:
        return self.as_keys(self.content)

    def as_keys(self, content: Tensor) -> Tensor:
        """Unit vectors without this speaker's mean, so that they compare across speakers."""
        return functional.normalize(content - self.mean_content, dim=-1)

    @cached_property
    def reference(self) -> Reference:
        mean = self.mean_mel[None, None]
        return Reference(self.keys[None], self.mel[None], self.contour[None], mean)

    def match(self, queries: Tensor, contour: Tensor | None = None) -> Matches:
        found = self.reference.match(queries[None], None if contour is None else contour[None])
        return Matches(*(part[0] for part in found))

    @cached_property
    def pitch(self) -> tuple[Tensor, Tensor]:
        octaves, voicing = self.contour.unbind(-1)
        # Mains hum has a pitch too, and fills the pauses of many recordings.
        levels = space.vowel_decibels(self.mel)
        voicing = voicing * (levels > levels.max() - _SPOKEN_DB)
        return pitch_range(octaves[voicing >= 0.8 * voicing.max()])


def pitch_range(octaves: Tensor) -> tuple[Tensor, Tensor]:
    """The median, and twice the median deviation."""
    return octaves.median(), 2 * (octaves - octaves.median()).abs().median()


def in_range(octaves: Tensor, old: tuple[Tensor, Tensor], new: tuple[Tensor, Tensor]) -> Tensor:
    scale = ((new[1] + 0.1) / (old[1] + 0.1)).clamp(0.7, 1.4)
    return ((octaves - old[0]) * scale + new[0]).clamp(0, 3.5)
