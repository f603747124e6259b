"""Removes a reference's long pauses, which would be taken for part of the voice."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wavlm2audio.dsp.levels import frame_levels
from wavlm2audio.dsp.waveform import Samples

_KEPT_FRAMES = 10  # On each side of speech: the source's pauses need frames to match too.
_BURST_FRAMES = 5  # Anything shorter is a click.
_INAUDIBLE_DB = -90
_RANGE_DB, _LEAST_CONTRAST_DB = 35, 10


def without_long_pauses(samples: Samples, hop: int) -> Samples:
    """Empty if the level never varies as speech does."""
    frames = samples[: len(samples) // hop * hop].reshape(-1, hop)
    if len(frames) < _BURST_FRAMES:
        return samples[:0]
    levels = frame_levels(frames.ravel(), hop)
    top = sliding_window_view(levels, _BURST_FRAMES).min(1).max()
    if top < _INAUDIBLE_DB:
        return samples[:0]
    floor = np.percentile(levels[levels > top - 90], 5)
    if top - floor < _LEAST_CONTRAST_DB / 2:
        return samples[:0]
    loud = levels > max(top - _RANGE_DB, min(floor + _LEAST_CONTRAST_DB, (top + floor) / 2))
    near = sliding_window_view(np.pad(loud, _KEPT_FRAMES), 2 * _KEPT_FRAMES + 1).any(1)
    kept: Samples = frames[near].ravel()
    return kept
