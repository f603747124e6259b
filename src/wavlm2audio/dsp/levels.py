"""Levels of arrays, for code that should not wait for torch to load."""

import numpy as np

from wavlm2audio.dsp.waveform import Samples

REFERENCE = 0.05  # The RMS at which decoders speak: -26 dBFS, the usual level for speech.
SILENCE = 1e-9
PUBLISHED_PEAK = 0.95


def rms(samples: Samples) -> float:
    return float(np.sqrt(np.square(samples).mean(dtype=np.float64)))


def frame_levels(samples: Samples, size: int) -> Samples:
    """The level of each frame in dB, without its offset."""
    frames = np.pad(samples, (0, -len(samples) % size), "edge").reshape(-1, size)
    levels: Samples = 10 * np.log10(frames.var(1) + 1e-20)
    return levels


def normalise_peak(samples: Samples) -> Samples:
    return samples * np.float32(PUBLISHED_PEAK / max(float(np.abs(samples).max()), SILENCE))
