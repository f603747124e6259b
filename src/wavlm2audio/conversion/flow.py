"""Generates the target's frames by flow matching, from what the other two methods propose.

The linear map keeps every phoneme but only part of the voice. Matched frames have the voice, but
a short reference lacks phonemes. The flow has learned what to take from each.
"""

import torch
from torch import Tensor

from wavlm2audio.conversion import knn, linear, space
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.nn.flow import Flow

RIPPLES = 16
CONDITIONS = 2 * RIPPLES + 2 * space.SIZE + 5
_STEPS = 4
_TEMPERATURE = 0.7


def outline(centred: Tensor) -> Tensor:
    """(frames, SIZE) to (frames, 2, RIPPLES)."""
    return torch.unflatten(centred, -1, (2, space.BANDS)) @ space.ripples(RIPPLES).to(centred)


def conditions(outlined: Tensor, queries: Tensor, contour: Tensor, target: Speech) -> Tensor:
    places = knn.nearest(queries, target)
    closeness = (target.keys[places] @ queries[..., None]).mean(1)
    octaves, voicing = contour.unbind(-1)
    parts = [
        outlined.flatten(-2) / 2,
        target.sound[places].mean(1) - target.mean_sound,
        target.mean_sound.expand(len(queries), -1),
        4 * closeness - 2,
        (2 * voicing).view(-1, 2),
        (2 * voicing * (octaves - 1.5)).view(-1, 2),
    ]
    return torch.cat(parts, -1)


def convert(
    source: Speech, speaker: Speech, target: Speech, network: Flow, random: torch.Generator
) -> Tensor:
    outlined = outline(linear.convert(source, speaker, target) - target.mean_sound)
    contour = target.intone(source.contour, speaker)
    given = conditions(outlined, speaker.as_keys(source.content), contour, target)
    noise = _TEMPERATURE * torch.randn(source.sound.shape, generator=random).to(given)
    return network.sample(noise[None], given[None], _STEPS)[0] + target.mean_sound
