"""Refuses features that a model would turn into noise."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wavlm2audio.dsp.levels import rms
from wavlm2audio.dsp.waveform import BATCH, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.inference.chunks import Block
from wavlm2audio.model.config import EncoderConfig, Origin
from wavlm2audio.model.fusion import Statistics
from wavlm2audio.storage.feature_files import Frames

log = logging.getLogger(__name__)

_FIT = "wavlm2audio fit --encoder THEIR_ENCODER --layers THEIR_LAYERS --data DIR -o MODEL"
_OTHER_FEATURES = (
    "For other features, give their own --model, or make one: "
    "wavlm2audio fit --features ARRAYS --data DIR -o MODEL"
)
_WEIGHT_TOLERANCE = 0.02
# Noise in predicted features moves the frames but not their mean, and a steady sound moves both
# alike. Only another layer moves the mean and scatters the frames around it as well.
_FRAME_LIMIT = 6.0
_MEAN_LIMIT, _SCATTER_LIMIT = 0.4, 1.6
_GROSS_LIMIT = 60
# Smoothing shrinks only the narrow axes, and noise only the wide ones. A scale moves them all.
_LEAST_SPREAD, _MOST_SPREAD, _SPREAD_FRAMES = 0.65, 1.7, 50
_MOST_RMS = 0.55
_SAME_SCALE = "Compute it as those were, with the same logarithm and normalization."
# A neighbouring layer moves the mean little, but along axes on which no speaker or room does.
_NEAR_SCATTER_LIMIT, _NARROW_LIMIT, _NARROW_RATIO = 1.4, 0.1, 2.2


def check_origin(found: Origin, wanted: Origin) -> None:
    theirs, ours = found.encoder, wanted.encoder
    if not theirs.gives(ours):
        other = " with other weights" if str(theirs) == str(ours) else ""
        if theirs.fingerprint == ours.fingerprint and theirs.raw != ours.raw:
            other = " of raw audio" if ours.raw else " of normalized audio"
        raise InputError(
            f"The features are from {theirs}, and the model reads {ours}{other}. "
            f"Choose the model that encoded them, or make one: {theirs.fit_command()}"
        )
    if found.codebook != wanted.codebook:
        raise InputError(
            "The features and the model do not have the same units. Choose the model that "
            "encoded them, or encode the audio again."
        )
    if np.abs(np.subtract(found.weights, wanted.weights)).sum() > _WEIGHT_TOLERANCE:
        raise InputError(
            f"The features were fused with the weights {np.round(found.weights, 3).tolist()}, "
            f"and the model uses {np.round(wanted.weights, 3).tolist()}. "
            "Choose the model that encoded them, or encode the audio again."
        )


def as_frames_or_stack(array: NDArray[Any], encoder: EncoderConfig) -> NDArray[Any]:
    """(frames, width) or (layers, frames, width), without transformers' batch axis of one."""
    shape, states = array.shape, encoder.depth + 1
    if not array.size:
        raise InputError(f"The array is shaped {shape}, and has no frames.")
    if array.dtype.kind != "f":
        raise InputError(f"Features must be floating-point numbers, not {array.dtype}.")
    expected = (
        f"The array is shaped {shape}. The model reads {encoder}, as "
        f"(frames, {encoder.width}) or ({states}, frames, {encoder.width})."
    )
    if array.ndim < 2 or shape[-1] != encoder.width:
        transposed = array.ndim >= 2 and shape[-2] == encoder.width
        advice = "Transpose it." if transposed else _OTHER_FEATURES
        raise InputError(f"{expected} {advice}")
    array = array[tuple(0 if size == 1 else slice(None) for size in shape[:-2])]
    if array.shape[:-2] not in ((), (states,), (len(encoder.layers),)):
        raise InputError(f"{expected} It looks like a batch. {BATCH}")
    return array


def check_layers(stack: NDArray[Any]) -> None:
    """Each hidden state is the last one plus a little, where a batch's clips are unrelated."""
    centred = stack - stack.mean(1, keepdims=True, dtype=np.float32)
    sizes = np.linalg.norm(centred, axis=(1, 2)) + 1e-20
    cosines = np.einsum("ltw,ltw->l", centred[1:], centred[:-1]) / (sizes[1:] * sizes[:-1])
    if stack.shape[1] > 4 and not 0.4 < np.median(cosines) < 0.9999:
        raise InputError(
            f"The array is shaped like {len(stack)} hidden states, but they do not follow from "
            f"one another, so it looks like a batch of clips. {BATCH}"
        )


def of_width(part: Frames, width: int) -> Frames:
    if part.values.shape[1:] != (width,):
        raise InputError(f"Each frame is shaped {part.values.shape[1:]}, not ({width},).")
    return part


def check_like_training(frames: Block, statistics: Statistics) -> None:
    """Of a user's own features nothing is known, and a poor prediction must still be heard."""
    values = torch.tensor(frames)
    if (typical := statistics.distances(values)[1]) > _GROSS_LIMIT:
        raise InputError(
            "The array is unlike those that the model was fitted to: its frames are "
            f"{typical**0.5:.0f} times as far from their mean. {_SAME_SCALE}"
        )
    spreads = statistics.spreads(values) if len(values) >= _SPREAD_FRAMES else (1,)
    if max(spreads) < _LEAST_SPREAD or min(spreads) > _MOST_SPREAD:
        log.warning(
            "Warning: the array varies %.1f times as much as those that the model was fitted "
            "to, and may sound wrong. %s",
            *(spreads[0], _SAME_SCALE),
        )


def unless_overloaded(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """Where features set the level, wrongly scaled ones can ask for more than any recording has."""
    for block in blocks:
        if len(block) and rms(block) > _MOST_RMS:
            raise InputError(f"The array would be louder than full scale. {_SAME_SCALE}")
        yield block


def check_statistics(frames: Block, statistics: Statistics, encoder: EncoderConfig) -> None:
    mean, typical = statistics.distances(torch.tensor(frames))
    shifted = mean > _MEAN_LIMIT and typical - mean > _SCATTER_LIMIT
    if not shifted and typical - mean > _NEAR_SCATTER_LIMIT and len(frames) > 1:
        wide, narrow = statistics.shifts(torch.tensor(frames))
        shifted = narrow > max(_NARROW_LIMIT, _NARROW_RATIO * wide)
    if shifted or typical > _FRAME_LIMIT or not np.ptp(frames):
        raise InputError(
            f"The array is not from {encoder}, which the model reads: it looks like another "
            f"encoder or layer (its frames are at distance {typical:.1f}, and its own near 1). "
            f"Make a model for it: {_FIT}"
        )
