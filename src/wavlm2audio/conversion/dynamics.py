"""A recording's changes of level, taken out before it is converted and put back after.

The converter moves a speaker's spectra to the target's, and would move their levels too.
"""

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp import loudness
from wavlm2audio.dsp.pitch import STEP

_SMOOTHING_STEPS = 21  # A Hann window that averages about 100 ms.
_PHRASE_STEPS = 121
_NEAR_STEPS, _MOST_EXCESS = 5, 8
_SPEECH_CONTRAST_DB = 12
_ORDINARY_RANGE_DB, _MOST_BOOST_DB = 10, 40


def _smoothed(steps: Tensor) -> Tensor:
    window = torch.hann_window(_SMOOTHING_STEPS + 2, periodic=False).to(steps)[1:-1]
    padded = functional.pad(steps, (_SMOOTHING_STEPS // 2,) * 2, "replicate")
    return padded.unfold(1, _SMOOTHING_STEPS, 1) @ (window / window.sum())


def _step_powers(audio: Tensor) -> Tensor:
    steps = functional.pad(audio, (0, -audio.shape[1] % STEP)).reshape(len(audio), -1, STEP)
    return steps.square().mean(-1) + 1e-24


def _power(audio: Tensor) -> Tensor:
    return _smoothed(_step_powers(audio))


def _with_gains(audio: Tensor, gains: Tensor) -> Tensor:
    each = functional.interpolate(gains[:, None], scale_factor=STEP, mode="linear")
    return audio * each[:, 0, : audio.shape[1]]


def _closed(levels: Tensor) -> Tensor:
    """With the dips filled that are shorter than a phrase. Steps stay where they are."""
    for _ in range(2):
        levels = -functional.max_pool1d(levels, _PHRASE_STEPS, 1, _PHRASE_STEPS // 2)
    return levels


def levelled(audio: Tensor) -> Tensor:
    """(batch, samples), with speech that is far under the loudest sound brought up near it."""
    levels = 10 * _power(audio).log10()
    peaks, floors = _closed(levels), -_closed(-levels)
    lacking = (peaks.amax(1, keepdim=True) - _ORDINARY_RANGE_DB - peaks).clamp(0, _MOST_BOOST_DB)
    speech = (2 * (peaks - floors) / _SPEECH_CONTRAST_DB - 1).clamp(0, 1)
    return _with_gains(audio, 10 ** (_smoothed(lacking * speech) / 20))


def following(made: Tensor, source: Tensor) -> Tensor:
    """`made`, with the power that `source` has around each moment."""
    wanted = _power(source)
    ceiling = _MOST_EXCESS * functional.max_pool1d(_step_powers(source), _NEAR_STEPS, 1, 2)
    for _ in range(2):  # Smoothing spreads a sharp change of gain, and a second pass mends that.
        made = _with_gains(made, (wanted / _power(made)).sqrt())
        # The gain for a sudden sound must not raise the quiet before it.
        made = _with_gains(made, (ceiling / _step_powers(made)).clamp(max=1).sqrt())
    return loudness.limited(made * (loudness.rms(source) / loudness.rms(made)))
