"""The encoder removes gain, so each clip's loudness travels beside its features.

Audio is (batch, samples), and a loudness is an RMS.
"""

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp.levels import REFERENCE, SILENCE
from wavlm2audio.dsp.padding import has_values, masked, mean, widened

_QUIET = 0.02
_KNEE, _CEILING = 0.8, 0.99
# Enough for a decoder's own error, and too little to undo an edit of the features.
_MAX_CORRECTION = 1.6


def rms(audio: Tensor, lengths: Tensor | None = None) -> Tensor:
    """(batch, 1)"""
    return mean(audio.square(), lengths).clamp(min=SILENCE**2).sqrt()


def centred(audio: Tensor, lengths: Tensor | None = None) -> Tensor:
    audio = widened(audio)
    return masked(audio - mean(audio, lengths), lengths)


def for_encoder(
    audio: Tensor, hop: int, lengths: Tensor | None = None, *, raw: bool = False
) -> Tensor:
    """Padded to whole frames and, unless `raw`, without its offset.

    Quiet clips are then turned up, because an encoder's normalisation gives out near its epsilon.
    """
    audio, size = (
        masked(widened(audio), lengths) if raw else centred(audio, lengths),
        audio.shape[1],
    )
    if not raw:
        audio = audio * (_QUIET / rms(audio, lengths)).clamp(min=1)
    return functional.pad(audio, (0, (size + hop - 1) // hop * hop - size))


def at_reference(audio: Tensor, hop: int) -> Tensor:
    """As `for_encoder` gives it, at the decoders' level."""
    audio = for_encoder(audio, hop)
    return audio * (REFERENCE / rms(audio))


def following(audio: Tensor, levels: Tensor, hop: int) -> Tensor:
    """Turns audio at the reference level to the (batch, frames) levels of its frames."""
    gains = functional.interpolate(levels[:, None] / REFERENCE, scale_factor=hop, mode="linear")
    return audio * gains[:, 0]


def corrected(audio: Tensor, level: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Makes up for a decoder that misses the (batch, 1) level a little."""
    return audio * (level / rms(audio, lengths)).clamp(1 / _MAX_CORRECTION, _MAX_CORRECTION)


def limited(audio: Tensor) -> Tensor:
    """Rounds peaks off under full scale, with no flat tops, and gives back the loudness lost."""
    sizes = audio.abs()
    over = sizes.amax(1, keepdim=True) > _CEILING
    if has_values(over) and not over.any():
        return audio
    raised, room = sizes, _CEILING - _KNEE
    for _ in range(3):
        excess = (raised - _KNEE).relu()
        rounded = raised - excess + room * excess / (room + excess)
        raised = raised * (rms(audio) / rms(rounded))
    return torch.where(over, rounded * audio.sign(), audio)
