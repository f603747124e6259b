"""kNN-VC (Baas et al., 2023): each frame becomes the mean of its nearest reference frames."""

from torch import Tensor

from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.nn.layers import linear

NEIGHBOURS = 4


def nearest(queries: Tensor, target: Speech) -> Tensor:
    """(frames, NEIGHBOURS) places in the target."""
    return linear(queries, target.keys).topk(min(NEIGHBOURS, len(target.keys))).indices


def convert(source: Speech, speaker: Speech, target: Speech) -> Tensor:
    return target.sound[nearest(speaker.as_keys(source.content), target)].mean(1)
