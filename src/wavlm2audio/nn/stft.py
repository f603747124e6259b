"""The fast generator's short-time Fourier transform, and Griffin-Lim on top of it.

Spectra are (batch, steps, bins, 2), real then imaginary: ONNX has no complex numbers.
Step i is centred on samples STEP i to STEP (i + 1), so two steps make one feature frame.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

SIZE, STEP = 512, 160
BINS = SIZE // 2 + 1
_EDGE = (SIZE - STEP) // 2
_MOMENTUM = 0.8


def _window(like: Tensor) -> Tensor:
    return torch.sin(torch.arange(SIZE, device=like.device) * (math.pi / SIZE)).square()


def _fourier_basis(like: Tensor) -> Tensor:
    """(SIZE, 2 BINS). As a matrix product, the transform exports for any length."""
    turns = torch.arange(SIZE, device=like.device)[:, None] * torch.arange(BINS, device=like.device)
    angles = (turns % SIZE) * (2 * math.pi / SIZE)
    return torch.stack([angles.cos(), -angles.sin()], -1).flatten(1)


def analyse(audio: Tensor) -> Tensor:
    frames = functional.pad(audio, (_EDGE, _EDGE)).unfold(-1, SIZE, STEP) * _window(audio)
    if torch.compiler.is_exporting():
        return torch.unflatten(frames @ _fourier_basis(audio), -1, (BINS, 2))
    return torch.view_as_real(torch.fft.rfft(frames))


def _overlap_add(frames: Tensor) -> Tensor:
    batch, steps, _ = frames.shape
    parts = frames.split(STEP, -1)  # type: ignore[no-untyped-call]
    if torch.compiler.is_exporting():
        spare = len(parts) - 1
        shifted = (
            functional.pad(p, (0, STEP - p.shape[-1], i, spare - i)) for i, p in enumerate(parts)
        )
        total = torch.stack(list(shifted)).sum(0)
    else:
        total = frames.new_zeros(batch, steps + len(parts) - 1, STEP)
        for index, part in enumerate(parts):
            total[:, index : index + steps, : part.shape[-1]] += part
    return total.flatten(1)[:, _EDGE : _EDGE + steps * STEP]


def _envelope(spectrum: Tensor) -> Tensor:
    return _overlap_add(_window(spectrum).square().expand(1, spectrum.shape[1], SIZE))


def synthesise(spectrum: Tensor, envelope: Tensor | None = None) -> Tensor:
    if torch.compiler.is_exporting():
        bins = torch.arange(2 * BINS, device=spectrum.device) // 2
        mirrored = torch.where((bins == 0) | (bins == BINS - 1), 1.0, 2.0)
        frames = spectrum.flatten(2) @ (_fourier_basis(spectrum) * mirrored / SIZE).T
    else:
        frames = torch.fft.irfft(torch.view_as_complex(spectrum.contiguous()))
    envelope = _envelope(spectrum) if envelope is None else envelope
    return _overlap_add(frames * _window(spectrum)) / envelope


def power(spectrum: Tensor) -> Tensor:
    real, imaginary = spectrum.unbind(-1)
    return torch.addcmul(real * real, imaginary, imaginary)


def scaled(spectrum: Tensor, gain: Tensor) -> Tensor:
    # Twice as fast as broadcasting over an axis of two.
    return spectrum * torch.stack([gain, gain], -1)


def griffin_lim(magnitude: Tensor, start: Tensor, iterations: int) -> Tensor:
    """Audio with these magnitudes, by fast Griffin-Lim (Perraudin et al., 2013) from a guess.

    The iterations are chaotic, so gradients pass through the last one alone.
    """
    envelope, fixed = _envelope(start), magnitude.detach()
    # A bin that nearly cancels has no real phase, and is not forced back to full strength.
    floor = 0.05 * fixed.square() + 1e-10

    def with_magnitude(spectrum: Tensor, wanted: Tensor) -> Tensor:
        return synthesise(scaled(spectrum, wanted * (power(spectrum) + floor).rsqrt()), envelope)

    guess, previous = scaled(start, fixed * (power(start) + 1e-10).rsqrt()).detach(), None
    for remaining in range(iterations, 0, -1):
        consistent = analyse(with_magnitude(guess, magnitude if remaining == 1 else fixed))
        guess = consistent if previous is None else torch.lerp(consistent, previous, -_MOMENTUM)
        previous = consistent
    return with_magnitude(guess, magnitude)
