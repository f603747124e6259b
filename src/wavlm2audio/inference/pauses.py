"""Keeps pauses quiet in audio decoded from a bare array.

The encoder raises a chunk with no speech in it to the level of speech, and a bare array has no
loudness to bring it back down. Speech is never both steady and unvoiced for long.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from wavlm2audio.dsp import pitch
from wavlm2audio.dsp.levels import REFERENCE, frame_levels
from wavlm2audio.dsp.waveform import Samples, resample
from wavlm2audio.inference import chunks
from wavlm2audio.model.config import Chunking

_CHUNKS = Chunking(30, overlap=5, trim=2.4)  # Each moment is judged with a window on both sides.
_TICKS = 20  # A second.
_WINDOW, _SHORTEST, _EDGE = 2 * _TICKS, _TICKS, 6
_STEADY_DB, _UNDER_DB = 9, 28
_VOICED = 0.5


def with_quiet_pauses(blocks: Iterable[Samples], rate: int) -> Iterator[Samples]:
    parts = chunks.split(blocks, _CHUNKS, rate)
    return chunks.join((_quietened(part, rate) for part in parts), _CHUNKS, rate)


def _quietened(samples: Samples, rate: int) -> Samples:
    tick = rate // _TICKS
    levels = frame_levels(samples, tick)
    excess = levels - 20 * np.log10(REFERENCE) + _UNDER_DB
    if (size := min(_WINDOW, len(levels))) < _SHORTEST:
        return samples
    low, high = np.quantile(sliding_window_view(excess, size), [0.05, 0.95], axis=1)
    if not (steady := (high - low < _STEADY_DB) & (high > 0)).any():
        return samples
    audio = resample(np.pad(samples, (0, len(levels) * tick - len(samples))), rate)
    voicing = pitch.track(torch.tensor(audio)[None])[0, :, 1].numpy()
    voicing = np.interp(np.linspace(0, 1, len(levels)), np.linspace(0, 1, len(voicing)), voicing)
    cuts = np.zeros(len(levels))
    for start in np.flatnonzero(steady & (sliding_window_view(voicing, size).mean(1) < _VOICED)):
        # Its edges fade in and out, and speech beside it is louder than it is.
        reach = slice(max(0, start - _EDGE), start + size + _EDGE)
        cuts[reach] = np.maximum(cuts[reach], excess[reach] * (excess[reach] < high[start] + 4))
        inside = slice(start + 2, start + size - 2)
        cuts[inside] = np.maximum(cuts[inside], excess[inside])
    held = sliding_window_view(np.pad(cuts, 1, "edge"), 3).max(1)
    gains = np.interp(np.arange(len(samples)), (np.arange(len(held)) + 0.5) * tick, held)
    quiet: Samples = samples * (10 ** (-gains / 20)).astype(np.float32)
    return quiet
