"""Generates the target's frames by flow matching, in a few steps from noise.

The content comes as a smooth outline of the spectrum, and the voice as matched reference frames.
"""

import torch
from torch import Tensor

from wavlm2audio.conversion import space
from wavlm2audio.conversion.flow_network import Flow
from wavlm2audio.conversion.speaker import Matches, Reference, Speech

CEPSTRA = 16
CONDITIONS = 2 * CEPSTRA + 2 * space.SIZE + 5
_STEPS = 4
_TEMPERATURE = 0.3


def outline(centred: Tensor) -> Tensor:
    """(..., SIZE) to (..., 2, CEPSTRA)."""
    return torch.unflatten(centred, -1, (2, space.BANDS)) @ space.cosine_basis(CEPSTRA).to(centred)


def conditions(outlined: Tensor, contour: Tensor, target: Reference, matches: Matches) -> Tensor:
    """(batch, frames, CONDITIONS)"""
    octaves, voicing = contour.reshape(len(contour), -1, 2, 2).unbind(-1)
    parts = [
        outlined.flatten(-2) / 2,
        matches.mel - target.mean_mel,
        target.mean_mel.expand_as(matches.mel),
        4 * matches.closeness - 2,
        2 * voicing,
        2 * voicing * (octaves - 1.5),
    ]
    return torch.cat(parts, -1)


def convert(
    draft: Tensor,
    contour: Tensor,
    target: Speech,
    matches: Matches,
    network: Flow,
    random: torch.Generator,
) -> Tensor:
    outlined, batch = outline(draft - target.mean_mel)[None], Matches(*(x[None] for x in matches))
    given = conditions(outlined, contour[None], target.reference, batch)
    noise = _TEMPERATURE * torch.randn(draft.shape, generator=random).to(given)
    return network.sample(noise[None], given, _STEPS)[0] + target.mean_mel
