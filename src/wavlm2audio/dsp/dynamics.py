"""A recording's changes of level, taken out before it is analysed and put back after.

The converter moves a speaker's spectra to the target's, and would move their levels too.
"""

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp import loudness
from wavlm2audio.dsp.waveform import STEP

# Hann windows, which average about half as long. Following the source more closely than a
# syllable would carry its voice over.
_FINE_STEPS, _SYLLABLE_STEPS = 21, 41
_PHRASE_STEPS = 121
_SPEECH_CONTRAST_DB, _PAUSE_DB = 12, 20
_ORDINARY_RANGE_DB, _MOST_BOOST_DB = 16, 40
_TOLERANCE_DB, _MOST_EXCESS_DB = 1, 15


def _smoothed(steps: Tensor, size: int) -> Tensor:
    window = torch.hann_window(size + 2, periodic=False).to(steps)[1:-1]
    padded = functional.pad(steps, (size // 2, size // 2), "replicate")
    return padded.unfold(1, size, 1) @ (window / window.sum())


def _levels(audio: Tensor, size: int) -> Tensor:
    """In dB, at each step."""
    steps = functional.pad(audio, (0, -audio.shape[1] % STEP)).reshape(len(audio), -1, STEP)
    return 10 * (_smoothed(steps.square().mean(-1), size) + 1e-24).log10()


def _with_gains(audio: Tensor, decibels: Tensor) -> Tensor:
    each = functional.interpolate(10 ** (decibels[:, None] / 20), scale_factor=STEP, mode="linear")
    return audio * each[:, 0, : audio.shape[1]]


def _closed(levels: Tensor) -> Tensor:
    """With the dips filled that are shorter than a phrase. Steps stay where they are."""
    for _ in range(2):
        levels = -functional.max_pool1d(levels, _PHRASE_STEPS, 1, _PHRASE_STEPS // 2)
    return levels


def levelled(audio: Tensor) -> Tensor:
    """(batch, samples), with speech that is far under the loudest sound brought up near it."""
    levels = _levels(audio, _FINE_STEPS)
    peaks, floors = _closed(levels), -_closed(-levels)
    lacking = (peaks.amax(1, keepdim=True) - _ORDINARY_RANGE_DB - peaks).clamp(0, _MOST_BOOST_DB)
    speech = (2 * (peaks - floors) / _SPEECH_CONTRAST_DB - 1).clamp(0, 1)
    return _with_gains(audio, _smoothed(lacking * speech, _FINE_STEPS))


def following(made: Tensor, source: Tensor) -> Tensor:
    """`made`, at the level that `source` has around each moment. Pauses are never turned up."""
    wanted, found = (_levels(x, _SYLLABLE_STEPS) for x in (source, made))
    phrases = _closed(wanted) - _closed(found)
    rest = functional.softshrink(wanted - found - phrases, _TOLERANCE_DB)
    speech = ((wanted - _closed(wanted) + _PAUSE_DB) / 8).clamp(0, 1)
    made = _with_gains(made, phrases + torch.minimum(rest, rest * speech))
    # The gain for a sudden sound must not raise the quiet before it.
    ceiling = functional.max_pool1d(_levels(source, 1), 5, 1, 2) + _MOST_EXCESS_DB
    made = _with_gains(made, (ceiling - _levels(made, 1)).clamp(max=0))
    # Each phrase counts alike, or a slam that is a little off would move all the speech.
    evened = wanted.amax(1, keepdim=True) - _closed(wanted)
    goal, level = (loudness.rms(_with_gains(x, evened.clamp(max=60))) for x in (source, made))
    return loudness.limited(made * (goal / level))
