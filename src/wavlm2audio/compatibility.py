"""Refuses features that a model would turn into noise."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wavlm2audio.chunks import Block
from wavlm2audio.config import EncoderConfig
from wavlm2audio.errors import InputError
from wavlm2audio.features import Origin
from wavlm2audio.nn.fusion import Statistics

_FIT = "wavlm2audio fit --encoder THEIR_ENCODER --layers THEIR_LAYERS --data DIR -o MODEL"
_WEIGHT_TOLERANCE = 0.02
# Noise in predicted features moves the frames but not their mean, and a steady sound moves both
# alike. Only another layer moves the mean and scatters the frames around it as well.
_FRAME_LIMIT = 6.0
_MEAN_LIMIT, _SCATTER_LIMIT = 0.4, 1.6


def check_origin(found: Origin, wanted: Origin) -> None:
    theirs, ours = found.encoder, wanted.encoder
    if (theirs.fingerprint, theirs.layers) != (ours.fingerprint, ours.layers):
        other = " with other weights" if str(theirs) == str(ours) else ""
        raise InputError(
            f"The features are from {theirs}, and the model reads {ours}{other}. "
            f"Choose the model that encoded them, or make one: {theirs.fit_command()}"
        )
    if np.abs(np.subtract(found.weights, wanted.weights)).sum() > _WEIGHT_TOLERANCE:
        raise InputError(
            f"The features were fused with the weights {np.round(found.weights, 3).tolist()}, "
            f"and the model uses {np.round(wanted.weights, 3).tolist()}. "
            "Choose the model that encoded them, or encode the audio again."
        )


def as_frames_or_stack(array: NDArray[Any], encoder: EncoderConfig) -> NDArray[Any]:
    """(frames, width) or (layers, frames, width), without transformers' batch axis of one."""
    shape = array.shape
    if array.ndim in (3, 4) and shape[-3] == 1:
        array = array[..., 0, :, :]
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    states = encoder.depth + 1
    if array.dtype.kind != "f":
        raise InputError(f"Features must be floating-point numbers, not {array.dtype}.")
    if (
        array.ndim < 2
        or array.shape[-1] != encoder.width
        or array.shape[:-2] not in ((), (states,))
    ):
        transposed = array.ndim >= 2 and array.shape[-1] != encoder.width == array.shape[-2]
        advice = "Transpose it." if transposed else f"For another encoder, make a model: {_FIT}"
        raise InputError(
            f"The array is shaped {shape}. The model reads {encoder}, as "
            f"(frames, {encoder.width}) or ({states}, frames, {encoder.width}). {advice}"
        )
    if not array.size:
        raise InputError("The array has no frames.")
    return array


def as_frames(values: Block, encoder: EncoderConfig) -> Block:
    if values.shape[1] != encoder.width:
        raise InputError(f"The features have {values.shape[1]} values, not {encoder.width}.")
    return values


def check_statistics(frames: Block, statistics: Statistics, encoder: EncoderConfig) -> None:
    mean, typical = statistics.distances(torch.tensor(frames))
    shifted = mean > _MEAN_LIMIT and typical - mean > _SCATTER_LIMIT
    if shifted or typical > _FRAME_LIMIT or not np.ptp(frames):
        raise InputError(
            f"The array is not from {encoder}, which the model reads: it looks like another "
            f"encoder or layer (its mean is at distance {mean:.1f} and its frames at "
            f"{typical:.1f}, where its own are near 0 and 1). "
            f"Make a model for it: {_FIT}"
        )
