"""One linear map between two voices: a warp of frequency, then optimal transport.

Transport between Gaussians is a symmetric matrix, which cannot move a formant. The warp does
that, and has a single number to estimate, from matched frames, so seconds of reference suffice.
"""

import numpy as np
from torch import Tensor

from wavlm2audio.conversion import space
from wavlm2audio.conversion.speaker import Matches, Speech
from wavlm2audio.conversion.transport import transport

_FACTORS = np.exp(np.linspace(-0.25, 0.25, 21)).tolist()


def convert(source: Speech, target: Speech, matches: Matches) -> Tensor:
    roots = source.weights[:, None].sqrt()
    own, wanted = ((x - source.weights @ x) * roots for x in (source.mel, matches.mel))

    def agreement(matrix: Tensor) -> float:
        warped = space.on_bands(own, matrix)
        return float((warped * wanted).sum() / (warped.norm() + 1e-9))

    warp = max(map(space.warp, _FACTORS), key=agreement)
    return transport(space.on_bands(source.mel, warp), source.weights, target.gaussian)
