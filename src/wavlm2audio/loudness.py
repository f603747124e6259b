"""The encoder removes gain, so each chunk's loudness travels beside its features."""

import numpy as np

from wavlm2audio.audio import Samples
from wavlm2audio.errors import InputError

REFERENCE = 0.05  # The RMS at which decoders speak: -26 dBFS, the usual level for speech.
SILENCE = 1e-9
PUBLISHED_PEAK = 0.95
QUIET = 0.02
_CEILING = 0.99
_LIMITER_BLOCK = 32


def rms(samples: Samples) -> float:
    return float(np.sqrt(np.square(samples).mean(dtype=np.float64)))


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
    """Brings peaks under full scale with a smooth gain, and gives back the loudness that costs."""
    if np.abs(samples).max() <= _CEILING:
        return samples
    level = rms(samples)
    for _ in range(10):
        samples = samples * np.float32(level / rms(samples))
        padded = np.pad(np.abs(samples), (0, -len(samples) % _LIMITER_BLOCK))
        peaks = np.pad(padded.reshape(-1, _LIMITER_BLOCK).max(1), 1)
        nearby = np.maximum.reduce([peaks[:-2], peaks[1:-1], peaks[2:]]).clip(min=_CEILING)
        centres = (np.arange(len(nearby)) + 0.5) * _LIMITER_BLOCK
        gain = np.interp(np.arange(len(samples)), centres, _CEILING / nearby)
        samples = samples * gain.astype(np.float32)
    return samples


def normalise_peak(samples: Samples) -> Samples:
    return samples * np.float32(PUBLISHED_PEAK / max(float(np.abs(samples).max()), SILENCE))
