"""The short-time Fourier transform, with a periodic Hann window.

It takes arrays as well as tensors, so that cleaning a corpus does not wait for torch to load.
"""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wavlm2audio.dsp.waveform import Samples

if TYPE_CHECKING:
    from torch import Tensor

Signal = TypeVar("Signal", Samples, "Tensor")


def window(size: int, like: Signal) -> Signal:
    if isinstance(like, np.ndarray):
        return np.hanning(size + 1)[:-1].astype(np.float32)
    import torch

    return torch.sin(
        torch.arange(size, dtype=like.dtype, device=like.device) * (np.pi / size)
    ).square()


def windowed(audio: Signal, size: int, hop: int, edge: int) -> Signal:
    """(..., samples), with `edge` zeros at each end, to (..., steps, size)."""
    if isinstance(audio, np.ndarray):
        return sliding_window_view(np.pad(audio, edge), size)[::hop] * window(size, audio)
    import torch

    return torch.nn.functional.pad(audio, (edge, edge)).unfold(-1, size, hop) * window(size, audio)


def stft(audio: Signal, size: int, hop: int, edge: int) -> Any:
    """Complex, (..., steps, bins)."""
    if isinstance(audio, np.ndarray):
        return np.fft.rfft(windowed(audio, size, hop, edge))
    import torch

    return torch.fft.rfft(windowed(audio, size, hop, edge))


def power_spectrogram(audio: Signal, size: int, hop: int, *, centred: bool = True) -> Signal:
    spectrum = stft(audio, size, hop, size // 2 if centred else 0)
    power: Signal = spectrum.real**2 + spectrum.imag**2
    return power
