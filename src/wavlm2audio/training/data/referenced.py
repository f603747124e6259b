"""Crops for the converter. Each comes with a reference: the rest of a passage by its speaker.

Nobody else says the same words in the corpus, so the source is that passage in disguise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from wavlm2audio.conversion import space
from wavlm2audio.conversion.session import at_places
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.dsp import levels, pitch
from wavlm2audio.dsp.waveform import Samples
from wavlm2audio.training.data.augment import augment, disguise
from wavlm2audio.training.data.batches import Batch, Crops
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.pieces import RATES, Piece, as_pair
from wavlm2audio.training.data.speakers import PASSAGE_SECONDS, passages
from wavlm2audio.training.data.window import Place, Window
from wavlm2audio.training.recipe import ConverterRecipe, Recipe

_PART_FRAMES = 500  # A passage is encoded in parts no longer than a chunk.
_ROUND_FRAMES = 20  # A GPU plans its convolutions anew for each length.
_MARGIN_FRAMES = 8  # Between a crop and its reference.
_SPEEDS = 0.8, 1.25
_CAUSAL_SHARE = 0.5


@dataclass(frozen=True)
class ReferencedBatch(Batch):
    """Its `pitch` is a contour."""

    disguised: Tensor  # As `states`, without the mean of the speech around each crop.
    reference: Tensor  # (batch, frames, columns): keys, log-mel frames and contour, side by side.
    reference_frames: Tensor  # (batch,)
    mean_mel: Tensor  # (batch, SIZE), of each whole passage.


class _Encoded(NamedTuple):
    states: Tensor
    disguised: Tensor
    reference: Tensor
    mean_mel: Tensor


@dataclass
class _Passage:
    audio: Samples  # (parts, samples)
    disguised: Samples  # The same parts, at another length.
    causal: bool  # Whether to encode the disguise as live conversion would.
    mel: Samples
    contour: Samples  # (frames, 4)
    encoded: _Encoded | None = None


def _read(
    speakers: Sequence[Sequence[Piece]], recipe: Recipe, causal: bool, index: int, random: Generator
) -> _Passage:
    pieces, hop = speakers[index], RATES.input_hop
    first, clips = int(random.integers(len(pieces))), list[Samples]()
    for piece in [*pieces[first:], *pieces[:first]]:
        clips.append(as_pair(piece.samples())[1].numpy())
        if sum(map(len, clips)) >= PASSAGE_SECONDS * RATES.input:
            break
    samples = np.concatenate(clips)
    samples = augment(samples, random) if random.random() < recipe.augmented else samples
    total = max(len(samples) // hop, 2 * (recipe.crop_frames + _ROUND_FRAMES))
    count = -(-total // _PART_FRAMES)
    frames = total // count // _ROUND_FRAMES * _ROUND_FRAMES
    audio = as_pair(np.resize(samples, count * frames * hop))[1][None]
    speed = np.exp(random.uniform(*np.log(_SPEEDS)))
    length = max(1, round(2 * frames / speed / _ROUND_FRAMES)) * _ROUND_FRAMES // 2 * hop
    other = disguise(audio[0].numpy(), count * length, recipe.degraded, random)
    return _Passage(
        audio.numpy().reshape(count, -1),
        other.reshape(count, -1) * np.float32(levels.REFERENCE / max(levels.rms(other), 1e-9)),
        causal and random.random() < _CAUSAL_SHARE,
        space.log_mel_frames(audio)[0].numpy(),
        pitch.track(audio).view(-1, 4).numpy(),
    )


class ReferencedCrops(Crops):
    def __init__(
        self,
        pieces: Sequence[Piece],
        extractor: Extractor,
        recipe: ConverterRecipe,
        place: Place,
        *,
        causal: bool,
    ) -> None:
        speakers = passages(pieces)
        seconds = [min(PASSAGE_SECONDS, sum(p.seconds for p in each)) for each in speakers]
        super().__init__((np.array(seconds) * RATES.frames).astype(np.int64), recipe)
        self.extractor, self.reference_frames = extractor, recipe.reference_frames
        self.window = Window(partial(_read, speakers, recipe, causal), seconds, recipe, place)

    def _encoded(self, passage: _Passage) -> _Encoded:
        if passage.encoded is None:
            states = self.extractor.batch(torch.from_numpy(passage.audio))
            other = self.extractor.batch(torch.from_numpy(passage.disguised), causal=passage.causal)
            steps = torch.arange(states.shape[2], device=states.device) + 0.5
            places = steps * (other.shape[2] / len(steps)) - 0.5
            states = states.flatten(1, 2)
            other = at_places(other.permute(2, 0, 1, 3).flatten(1), places)
            other = other.view(len(steps), len(states), -1, states.shape[2]).permute(1, 2, 0, 3)
            other = other.reshape(states.shape)
            mel, contour = (
                torch.from_numpy(x).to(states.device) for x in (passage.mel, passage.contour)
            )
            speech = Speech(states[-1].float(), mel, contour.view(-1, 2))
            other = other - (speech.weights @ other.float())[:, None].half()
            table = torch.cat([speech.keys, mel, contour], -1).half()
            passage.encoded = _Encoded(states, other, table, speech.mean_mel)
        return passage.encoded

    def read(self, positions: range) -> Callable[[], Batch]:
        crops = []
        for passage, random in self.window.draw(positions):
            start = self.start(len(passage.mel), random)
            # Mostly all that there is, since most speakers have little.
            most = int(self.reference_frames * min(1, random.uniform(0.125, 3)))
            rows = slice(start, start + self.recipe.crop_frames)
            crops.append((passage, rows, most))
        audio = np.stack([p.audio.reshape(len(p.mel), -1)[rows] for p, rows, _ in crops])
        contour = np.stack([passage.contour[rows] for passage, rows, _ in crops])

        def encode() -> Batch:
            found = [(self._encoded(passage), rows, most) for passage, rows, most in crops]
            references = [_around(each.reference, rows, most) for each, rows, most in found]
            return ReferencedBatch(
                torch.from_numpy(audio).flatten(1),
                torch.stack([each.states[:, rows] for each, rows, _ in found], 1),
                torch.ones(1, 1),
                torch.from_numpy(contour).view(len(crops), -1, 2),
                torch.stack([each.disguised[:, rows] for each, rows, _ in found], 1),
                _padded(references, self.reference_frames),
                torch.tensor(list(map(len, references))),
                torch.stack([each.mean_mel for each, _, _ in found]),
            )

        return encode


def _around(table: Tensor, crop: slice, most: int) -> Tensor:
    after = table[crop.stop + _MARGIN_FRAMES :][:most]
    return torch.cat([after, table[: max(0, min(crop.start - _MARGIN_FRAMES, most - len(after)))]])


def _padded(references: list[Tensor], frames: int) -> Tensor:
    table = pad_sequence(references, batch_first=True)
    return functional.pad(table, (0, 0, 0, frames - table.shape[1]))
