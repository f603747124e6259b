"""Mel-cepstral distortion, from WORLD's spectral envelope."""

import warnings
from functools import cache

import numpy as np
from numpy.typing import NDArray

from wavlm2audio.dsp.waveform import RATE, Samples

_ORDER = 24
_ALPHA = 0.42
_PART = 30 * RATE
_RANGE_DB = 40


@cache
def _basis(bins: int) -> NDArray[np.float64]:
    """A log amplitude's cosine series on the all-pass frequency scale, by the trapezium rule."""
    omega = np.linspace(0, np.pi, bins)
    warped = omega + 2 * np.arctan2(_ALPHA * np.sin(omega), 1 - _ALPHA * np.cos(omega))
    weights = (1 - _ALPHA**2) / (1 - 2 * _ALPHA * np.cos(omega) + _ALPHA**2) * 2 / (bins - 1)
    weights[[0, -1]] /= 2
    basis: NDArray[np.float64] = (
        np.cos(np.outer(warped, np.arange(1, _ORDER + 1))) * weights[:, None]
    )
    return basis


def analyse(samples: Samples) -> NDArray[np.float64]:
    """Every 10 ms, the level in dB and then coefficients 1 to 24."""
    with warnings.catch_warnings(action="ignore"):  # It imports the deprecated pkg_resources.
        import pyworld
    parts = []
    for part in np.array_split(samples.astype(np.float64), -(-len(samples) // _PART)):
        rough, times = pyworld.dio(part, RATE, frame_period=10)
        envelope = pyworld.cheaptrick(
            part, pyworld.stonemask(part, rough, times, RATE), times, RATE
        )
        coefficients = np.log(envelope) / 2 @ _basis(envelope.shape[1])
        parts.append(np.column_stack([10 * np.log10(envelope.mean(1)), coefficients]))
    return np.concatenate(parts)


def distortion(reference: NDArray[np.float64], estimate: NDArray[np.float64]) -> float:
    """In dB, over the frames within 40 dB of the reference's loudest."""
    speech = reference[:, 0] > reference[:, 0].max() - _RANGE_DB
    distances = np.linalg.norm((reference - estimate)[speech, 1:], axis=1)
    return float(10 * np.sqrt(2) / np.log(10) * distances.mean())
