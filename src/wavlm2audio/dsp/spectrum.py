"""The generators' spectrum, its inverse, and Griffin-Lim on top of them.

Spectra are (batch, steps, bins, 2), real then imaginary: ONNX has no complex numbers.
Step i is centred on samples hop i to hop (i + 1).
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp import stft
from wavlm2audio.dsp.padding import masked, stretched

SIZE = 512
BINS = SIZE // 2 + 1
WINDOW_POWER = 3 * SIZE / 8
_MOMENTUM = 0.8


def _fourier_basis(like: Tensor) -> Tensor:
    """(SIZE, 2 BINS). As a matrix product, the transform exports for any length."""
    turns = torch.arange(SIZE, device=like.device)[:, None] * torch.arange(BINS, device=like.device)
    angles = (turns % SIZE) * (2 * math.pi / SIZE)
    return torch.stack([angles.cos(), -angles.sin()], -1).flatten(1)


def analyse(audio: Tensor, hop: int) -> Tensor:
    geometry = SIZE, hop, (SIZE - hop) // 2
    if torch.compiler.is_exporting():
        pairs = stft.windowed(audio, *geometry) @ _fourier_basis(audio)
        return torch.unflatten(pairs, -1, (BINS, 2))
    return torch.view_as_real(stft.stft(audio, *geometry))


def overlap_add(frames: Tensor, hop: int) -> Tensor:
    batch, steps, _ = frames.shape
    parts = frames.split(hop, -1)  # type: ignore[no-untyped-call]
    spare, edge = len(parts) - 1, (SIZE - hop) // 2
    if torch.compiler.is_exporting():
        shifted = (
            functional.pad(p, (0, hop - p.shape[-1], i, spare - i)) for i, p in enumerate(parts)
        )
        total = torch.stack(list(shifted)).sum(0)
    else:
        total = frames.new_zeros(batch, steps + spare, hop)
        for index, part in enumerate(parts):
            total[:, index : index + steps, : part.shape[-1]] += part
    return total.flatten(1)[:, edge : edge + steps * hop]


class Inverse:
    """The inverse STFT, for spectra shaped like this one, whose clips have `steps` each."""

    def __init__(self, like: Tensor, hop: int, steps: Tensor | None = None) -> None:
        self.hop, self.steps, self.window = hop, steps, stft.window(SIZE, like)
        envelope = overlap_add(
            masked(self.window.square().expand(1, like.shape[1], -1), steps), hop
        )
        self.gain = masked(1 / envelope, stretched(steps, hop))

    def __call__(self, spectrum: Tensor) -> Tensor:
        spectrum = masked(spectrum, self.steps)
        if torch.compiler.is_exporting():
            bins = torch.arange(2 * BINS, device=spectrum.device) // 2
            mirrored = torch.where((bins == 0) | (bins == BINS - 1), 1.0, 2.0)
            frames = spectrum.flatten(2) @ (_fourier_basis(spectrum) * mirrored / SIZE).T
        else:
            frames = torch.fft.irfft(torch.view_as_complex(spectrum.contiguous()))
        return overlap_add(frames * self.window, self.hop) * self.gain


def power(spectrum: Tensor) -> Tensor:
    real, imaginary = spectrum.unbind(-1)
    return torch.addcmul(real * real, imaginary, imaginary)


def scaled(spectrum: Tensor, gain: Tensor) -> Tensor:
    # Twice as fast as broadcasting over an axis of two.
    return spectrum * torch.stack([gain, gain], -1)


def griffin_lim(magnitude: Tensor, start: Tensor, iterations: int, inverse: Inverse) -> Tensor:
    """Audio with these magnitudes, by fast Griffin-Lim (Perraudin et al., 2013) from a guess.

    More than two iterations are chaotic, and gradients then pass through the last one alone.
    """
    early = magnitude
    if iterations > 2:
        early, start = magnitude.detach(), start.detach()
    # A bin that nearly cancels has no real phase, and is not forced back to full strength.
    floor = 0.05 * early.square() + 1e-10

    def with_magnitude(spectrum: Tensor, wanted: Tensor) -> Tensor:
        return inverse(scaled(spectrum, wanted * (power(spectrum) + floor).rsqrt()))

    guess, previous = scaled(start, early * (power(start) + 1e-10).rsqrt()), None
    for remaining in range(iterations, 0, -1):
        audio = with_magnitude(guess, magnitude if remaining == 1 else early)
        consistent = analyse(audio, inverse.hop)
        guess = consistent if previous is None else torch.lerp(consistent, previous, -_MOMENTUM)
        previous = consistent
    return with_magnitude(guess, magnitude)
