"""The encoder removes gain, so each chunk's loudness travels beside its features."""

import numpy as np

from wavlm2audio.audio import Samples
from wavlm2audio.errors import InputError

REFERENCE = 0.05  # The RMS at which decoders speak: -26 dBFS, the usual level for speech.
SILENCE = 1e-9
PUBLISHED_PEAK = 0.95
QUIET = 0.02
_KNEE, _CEILING = 0.8, 0.99


def rms(samples: Samples) -> float:
    return float(np.sqrt(np.square(samples).mean(dtype=np.float64)))


def frame_levels(samples: Samples, size: int) -> Samples:
    """The level of each frame in dB, without its offset."""
    frames = np.pad(samples, (0, -len(samples) % size), "edge").reshape(-1, size)
    levels: Samples = 10 * np.log10(frames.var(1) + 1e-20)
    return levels


def for_encoder(chunk: Samples) -> tuple[Samples, float]:
    """The chunk without its offset, and its loudness.

    Quiet chunks are turned up, because the encoder's normalisation gives out near its epsilon.
    """
    centred = chunk - np.float32(chunk.mean(dtype=np.float64))
    level = max(rms(centred), SILENCE)
    if level > 2:
        raise InputError("The audio is far beyond full scale. Scale float samples to [-1, 1].")
    return centred * np.float32(max(1, QUIET / level)), level


def limit(samples: Samples) -> Samples:
    """Rounds peaks off under full scale, with no flat tops, and gives back the loudness lost."""
    sizes = np.abs(samples)
    if sizes.max() <= _CEILING:
        return samples
    gain, room = 1.0, _CEILING - _KNEE
    for _ in range(3):
        excess = np.maximum(sizes * gain - _KNEE, 0)
        limited = (sizes * gain - excess + room * excess / (room + excess)).astype(np.float32)
        gain *= rms(samples) / rms(limited)
    signed: Samples = np.copysign(limited, samples)
    return signed


def at_level(samples: Samples, level: float) -> Samples:
    return limit(samples * np.float32(level / max(rms(samples), SILENCE)))


def normalise_peak(samples: Samples) -> Samples:
    return samples * np.float32(PUBLISHED_PEAK / max(float(np.abs(samples).max()), SILENCE))
