"""Wide-band PESQ and STOI, kept from the inputs on which their libraries crash or invent."""

import warnings

import numpy as np

from wavlm2audio.dsp import levels
from wavlm2audio.dsp.waveform import RATE, Samples

# PESQ's code overruns a fixed table past 50 utterances, and each takes 0.4 s or more.
_PESQ_SECONDS = 20
_SILENT = 1e-6


class UnscorableError(Exception):
    """A measure has no value for this clip. The message says why."""


def is_silent(samples: Samples) -> bool:
    return float(np.ptp(samples)) < _SILENT


def require_sound(reference: Samples, estimate: Samples | None = None) -> None:
    if is_silent(reference):
        raise UnscorableError("the reference is silent")
    if estimate is not None and is_silent(estimate):
        raise UnscorableError("the estimate is silent")


def pesq(reference: Samples, estimate: Samples) -> float:
    """Long clips are scored in equal parts, and the parts that hold speech are averaged."""
    import pesq as library

    require_sound(reference, estimate)
    if len(reference) < RATE // 4:
        raise UnscorableError("shorter than 0.25 s")
    count = -(-len(reference) // (_PESQ_SECONDS * RATE))
    scores, audible = [], levels.rms(reference) / 30
    for part, other in zip(*(np.array_split(x, count) for x in (reference, estimate)), strict=True):
        if levels.rms(part) < audible:
            continue
        require_sound(part, other)
        try:
            scores.append(library.pesq(RATE, part, other, "wb"))
        except library.NoUtterancesError:
            continue
    if not scores:
        raise UnscorableError("PESQ found no speech")
    return float(np.mean(scores))


def stoi(reference: Samples, estimate: Samples) -> float:
    import pystoi

    require_sound(reference)
    short = UnscorableError("under 0.4 s of speech")
    if len(reference) < 0.4 * RATE:
        raise short
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        score = float(pystoi.stoi(reference, estimate, RATE))
    if score == 1e-5:  # What pystoi returns when too few frames are left.
        raise short
    return score
