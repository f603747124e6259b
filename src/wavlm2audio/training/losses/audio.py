"""Losses on audio. Each is a mean over examples, so a batch can be split between processes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.mel import band_error, log_mel
from wavlm2audio.dsp.stft import power_spectrogram

Activations = Sequence[Sequence[Tensor]]  # For each discriminator, each layer's; scores last.

_EDGE = 320  # Samples at a crop's ends, which lack context.


def waveform(output: Tensor, target: Tensor) -> Tensor:
    return (output - target).abs().mean()


def mel(output: Tensor, target: Tensor) -> Tensor:
    return (log_mel(output) - log_mel(target)).abs().mean()


def multi_resolution_stft(output: Tensor, target: Tensor) -> Tensor:
    """Spectral convergence plus log-magnitude L1 (Yamamoto et al., 2020)."""
    terms = []
    for size in (512, 1024, 2048):
        made, wanted = (
            (power_spectrogram(x, size, size // 4) + 1e-7).sqrt() for x in (output, target)
        )
        # The floor keeps a silent crop from outweighing the rest of its batch.
        scale = wanted.square().mean((1, 2)).sqrt().clamp(min=0.05)
        convergence = ((made - wanted).square().mean((1, 2)) + 1e-12).sqrt() / scale
        terms.append(convergence.mean() + (made.log() - wanted.log()).abs().mean())
    return torch.stack(terms).mean()


def multi_resolution_bands(output: Tensor, target: Tensor) -> Tensor:
    both = [x[:, _EDGE:-_EDGE] / REFERENCE for x in (output, target)]
    terms = []
    for size in (128, 512, 1024):
        made, wanted = (power_spectrogram(x, size, size // 4) for x in both)
        terms.append(band_error(made, wanted, bands=size * 5 // 32))
    return torch.stack(terms).mean()


ON_AUDIO: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "waveform": waveform,
    "mel": mel,
    "stft": multi_resolution_stft,
    "output_bands": multi_resolution_bands,
}


def discriminator_hinge(real: Activations, fake: Activations) -> Tensor:
    terms = [
        (1 - r[-1].float()).relu().mean() + (1 + f[-1].float()).relu().mean()
        for r, f in zip(real, fake, strict=True)
    ]
    return torch.stack(terms).sum()


def generator_hinge(fake: Activations) -> Tensor:
    return -torch.stack([layers[-1].float().mean() for layers in fake]).sum()


def feature_matching(real: Activations, fake: Activations) -> Tensor:
    terms = [
        (r.detach() - f).abs().mean(dtype=torch.float32)
        for reals, fakes in zip(real, fake, strict=True)
        for r, f in zip(reals[:-1], fakes[:-1], strict=True)
    ]
    return torch.stack(terms).sum()
