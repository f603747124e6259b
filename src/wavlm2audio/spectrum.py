"""A spectrogram in NumPy, for code that should not wait for torch to load."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wavlm2audio.audio import Samples

SIZE = 512
_WINDOW = np.hanning(SIZE + 1)[:-1].astype(np.float32)


def power(samples: Samples, hop: int) -> Samples:
    """(frames, bins), scaled so that a frame's bins add up to its mean square."""
    padded = np.pad(samples, (0, max(0, SIZE - len(samples))))
    spectrum = np.fft.rfft(sliding_window_view(padded, SIZE)[::hop] * _WINDOW)
    return np.asarray((spectrum.real**2 + spectrum.imag**2) * (16 / 3 / SIZE**2), np.float32)
