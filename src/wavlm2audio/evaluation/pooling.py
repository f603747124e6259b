"""From each clip's score to one figure for a set.

Some measures need a second number for each clip, its companion.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Pool = Callable[[Values, Values], float]


def mean(values: Values, _: Values) -> float:
    return float(values.mean())


def error_rate(rates: Values, lengths: Values) -> float:
    """All errors over all words or characters, so that a short clip cannot weigh as a long one."""
    return float(np.average(rates, weights=lengths))


def equal_error_rate(converted: Values, genuine: Values) -> float:
    """Where a threshold on similarity accepts as many converted pairs as it rejects real ones."""
    thresholds = np.append(np.unique([converted, genuine]), np.inf)
    accepted = 1 - np.searchsorted(np.sort(converted), thresholds) / len(converted)
    rejected = np.searchsorted(np.sort(genuine), thresholds) / len(genuine)
    return float(np.interp(0, rejected - accepted, rejected))
