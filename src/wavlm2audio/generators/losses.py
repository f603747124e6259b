"""Losses on what the fast generators predict, before any audio is made."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp import spectrum
from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.mel import band_error, mel_filters, raised
from wavlm2audio.dsp.waveform import RATE

COMPRESSION = 0.3
_BARK_BANDS = 48
_SYLLABLE_STEPS = 38
_SILENCE = 1e-3  # Of the power of speech at the reference level.


def target_spectrum(audio: Tensor, hop: int) -> Tensor:
    return spectrum.analyse(audio / REFERENCE, hop)


def magnitude_losses(log_magnitude: Tensor, target: Tensor) -> dict[str, Tensor]:
    wanted = spectrum.power(target) + 1e-6
    made = (2 * log_magnitude).exp()
    error = (COMPRESSION * log_magnitude).exp() - raised(wanted, COMPRESSION / 2)
    emphasis, bark, widths = _filters(target.device)
    return {
        "magnitude": (error.square() * emphasis).mean(),
        "bands": band_error(made, wanted, 40),
        "loudness": _audible_error(made @ bark, wanted @ bark, widths),
    }


def harmonics_loss(log_magnitude: Tensor, target: Tensor) -> Tensor:
    """Error of amplitude under 1 kHz, where the first harmonics carry much of a voice."""
    filters = mel_filters(spectrum.SIZE, 40, target.device)[:, :13]
    filters = filters / filters.sum(0) / spectrum.WINDOW_POWER
    made, wanted = (2 * log_magnitude).exp(), spectrum.power(target)
    return ((made @ filters + 1e-6).sqrt() - (wanted @ filters + 1e-6).sqrt()).abs().mean()


def ripple_loss(log_magnitude: Tensor, target: Tensor) -> Tensor:
    """Error that stays in the same bins throughout a crop, at any level, which rings as tones."""
    made, wanted = (2 * log_magnitude).exp(), spectrum.power(target)
    lasting = ((made + 1e-4) / (wanted + 1e-4)).log().mean(1) / 2
    return (lasting - functional.avg_pool1d(lasting, 9, 1, 4, False, False)).square().mean()


def modulation_loss(log_magnitude: Tensor, target: Tensor) -> Tensor:
    """1 minus the correlation in time of each third octave's envelope, as in STOI.

    It hears how a weak band rises and falls, which errors of level barely count.
    """
    thirds, length = _third_octaves(target.device), min(_SYLLABLE_STEPS, target.shape[1])
    made, wanted = (
        (power @ thirds + 1e-8).sqrt().unfold(1, length, 4)
        for power in ((2 * log_magnitude).exp(), spectrum.power(target))
    )
    spoken = (wanted.square().sum(2).mean(-1) > _SILENCE).to(made)
    made, wanted = (x - x.mean(-1, keepdim=True) for x in (made, wanted))
    errors = 1 - functional.cosine_similarity(made, wanted, -1, 1e-4).mean(2)
    return (errors * spoken).mean()


def phase_loss(low_band: Tensor, target: Tensor) -> Tensor:
    low = target[:, :, : low_band.shape[2]]
    wanted = spectrum.scaled(low, raised(spectrum.power(low) + 1e-4, (COMPRESSION - 1) / 2))
    return (low_band - wanted).square().mean()


def _audible_error(made: Tensor, wanted: Tensor, widths: Tensor) -> Tensor:
    """Differences of loudness in Bark bands, after the perceptual model behind PESQ.

    Small ones are masked, added sound counts more than lost sound, and the worst moments most.
    """
    heard, original = raised(made + 2e-7, 0.23), raised(wanted + 2e-7, 0.23)
    masked = 0.15 * torch.minimum(heard, original).detach()
    error = ((heard - original).abs() - masked).relu() * widths
    excess = raised((made.detach() + 5e-6) / (wanted + 5e-6), 1.2)
    added = error * excess.clamp(max=12) * (excess / 1.5 - 1).clamp(0, 1)

    def over_time(frames: Tensor) -> Tensor:
        return (frames.square().square().mean(-1) + 1e-14).pow(0.25).mean()

    return over_time((error.square().mean(-1) + 1e-10).sqrt()) + 0.31 * over_time(added.mean(-1))


@cache
def _filters(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    hertz = torch.linspace(0, RATE / 2, spectrum.BINS)
    # Errors under 1 kHz, where the ear resolves harmonics, cost far more than those above.
    emphasis = (1 + (hertz / 1000) ** 2).rsqrt()

    barks = 13 * torch.atan(0.00076 * hertz) + 3.5 * torch.atan((hertz / 7500) ** 2)
    share = torch.linspace(0, 1, _BARK_BANDS + 1)
    edges = (0.6 * share + 0.4 * share**2) * barks[-1] * 1.001
    members = functional.one_hot(torch.bucketize(barks, edges, right=True) - 1, _BARK_BANDS)
    bark = members * ((hertz - 40) / 80).clamp(0, 1)[:, None] / edges.diff()
    used = bark.sum(0) > 0
    return (
        (emphasis / emphasis.mean()).to(device),
        (bark[:, used] / spectrum.WINDOW_POWER / (spectrum.BINS - 1)).to(device),
        edges.diff()[used].to(device),
    )


@cache
def _third_octaves(device: torch.device) -> Tensor:
    """(bins, bands), centred on 150 Hz to 6 kHz. They give shares of the audio's power."""
    bands = (3 * (torch.linspace(0, RATE / 2, spectrum.BINS) / 150).log2()).round()
    members = bands[:, None] == torch.arange(17)
    return (members / spectrum.WINDOW_POWER / (spectrum.BINS - 1)).to(device)
