"""One linear map between two voices: a warp of frequency, then optimal transport.

Transport between Gaussians is a symmetric matrix, which cannot move a formant. The warp does
that, and has a single number to estimate, from matched frames, so seconds of reference suffice.
"""

import numpy as np
import torch
from torch import Tensor

from wavlm2audio.conversion import knn, space
from wavlm2audio.conversion.speaker import Speech

_FACTORS = np.exp(np.linspace(-0.25, 0.25, 21)).tolist()
_SHRINKAGE = 0.05


def _best_warp(speaker: Speech, target: Speech) -> Tensor:
    roots = speaker.weights[:, None].sqrt()
    matched = knn.convert(speaker, speaker, target)
    wanted = (matched - speaker.weights @ matched) * roots
    own = (speaker.sound - speaker.mean_sound) * roots

    def agreement(matrix: Tensor) -> float:
        warped = space.on_bands(own, matrix)
        return float((warped * wanted).sum() / (warped.norm() + 1e-9))

    return max(map(space.warp, _FACTORS), key=agreement)


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, axes = torch.linalg.eigh(matrix)
    result: Tensor = (axes * values**exponent) @ axes.T
    return result


def transport(start: Tensor, end: Tensor) -> Tensor:
    """The map that gives rows of one covariance the other, and moves them least."""
    start, end = (x.cpu().double() for x in (start, end))
    floor = (_SHRINKAGE * end.diagonal().mean() + 1e-6) * torch.eye(len(end))
    root, inverse_root = _power(start + floor, 0.5), _power(start + floor, -0.5)
    return (inverse_root @ _power(root @ (end + floor) @ root, 0.5) @ inverse_root).float()


def convert(source: Speech, speaker: Speech, target: Speech) -> Tensor:
    warp = _best_warp(speaker, target)
    covariance = space.on_bands(space.on_bands(speaker.covariance, warp).T, warp)
    warped = space.on_bands(source.sound - speaker.mean_sound, warp)
    return warped @ transport(covariance, target.covariance).to(warped) + target.mean_sound
