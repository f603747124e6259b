"""The best path through a grid of pitch scores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def best_path(scores: NDArray[Any], *, step: float, leap: float) -> NDArray[np.intp]:
    """(frames, ..., bins) to (frames, ...). Moving costs `step` a bin, and `leap` at the most."""
    scores = scores.astype(np.float64)
    slope = step * np.arange(scores.shape[-1])
    for frame in range(1, len(scores)):
        before = scores[frame - 1]
        rising = np.maximum.accumulate(before + slope, -1) - slope
        falling = np.maximum.accumulate((before - slope)[..., ::-1], -1)[..., ::-1] + slope
        anywhere = before.max(-1, keepdims=True) - leap
        scores[frame] += np.maximum(np.maximum(rising, falling), anywhere)
    path = [scores[-1].argmax(-1)]
    for before in scores[-2::-1]:
        cost = np.minimum(np.abs(slope - slope[path[-1]][..., None]), leap)
        path.append((before - cost).argmax(-1))
    return np.array(path[::-1])
