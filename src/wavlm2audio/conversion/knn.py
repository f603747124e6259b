"""kNN-VC (Baas et al., 2023): each frame becomes the mean of its nearest reference frames."""

from torch import Tensor
from torch.nn import functional

from wavlm2audio.conversion import linear
from wavlm2audio.conversion.speaker import Matches, Speech
from wavlm2audio.conversion.transport import transport

_FADE = 0.3  # The span of cosines over which trust goes from none to full.
_MOST_TRUST = 0.85


def convert(source: Speech, target: Speech, matches: Matches, half_trusted: float) -> Tensor:
    """Where the nearest frames are far, the reference lacks that phoneme, and a map fills in."""
    trust = (0.5 + (matches.closeness - half_trusted) / _FADE).clamp(0, _MOST_TRUST)
    trust = functional.avg_pool1d(trust.T, 3, 1, 1, count_include_pad=False).T
    blend = linear.convert(source, target, matches).lerp(matches.mel, trust)
    # Averaging narrows the frames' spread, which sounds muffled.
    return transport(blend, source.weights, target.gaussian)
