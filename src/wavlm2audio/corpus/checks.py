"""What cleaning measures in a clip: silence, clipping and noise."""

import numpy as np

from wavlm2audio.dsp.levels import frame_levels
from wavlm2audio.dsp.stft import power_spectrogram
from wavlm2audio.dsp.waveform import RATE, Samples

_FRAME = RATE // 40
_BAND_EDGES = np.array([2, 6, 10, 14, 20, 28, 36, 48, 64, 80, 100, 128, 160, 200, 257])
_QUIETEST = 0.05
_MAX_SNR = 80.0


def silence_threshold(levels: Samples) -> float:
    """6 dB over the clip's noise floor, kept 25 to 40 dB under its loudest frames."""
    floor, loud = np.quantile(levels, [_QUIETEST, 0.99])
    return max(float(np.clip(floor + 6, loud - 40, loud - 25)), -150)


def silent_share(samples: Samples) -> float:
    levels = frame_levels(samples, _FRAME)
    return float(np.mean(levels < silence_threshold(levels)))


def clipped_share(channels: Samples) -> float:
    """The share of the worst channel's samples that pile up against a ceiling, at any level.

    Speech has fewer samples at each higher amplitude. A lossy codec spreads a pile, so narrow
    and wide ones are both looked for.
    """
    loudest = float(np.ptp(channels, axis=1).max())
    live = (channel for channel in channels if np.ptp(channel) > loudest / 30)
    centred = (channel - channel.mean() for channel in live)
    piles = (((_pile(x) + _pile(-x)) / len(x), x) for x in centred)
    return max((share for share, x in piles if share and not _is_a_tone(x)), default=0)


def _is_a_tone(samples: Samples) -> bool:
    """A sine lingers at its peaks too, but clipping would give it harmonics."""
    power = power_spectrogram(samples, 2048, 1024).sum(0)
    peak = int(power.argmax())
    return bool(power[max(0, peak - 4) : peak + 5].sum() > 0.995 * power.sum())


def _pile(samples: Samples) -> float:
    peak = samples.max()
    values = np.sort(samples[samples > 0.4 * peak]) / peak
    # In a very quiet file, a bin narrower than one step would be a pile by itself.
    gaps = np.diff(values)
    step = float(gaps[gaps > 0].min(initial=1))
    piles = [0.0]
    for width in (0.002, 0.02, 0.05, 0.1, 0.15):
        width = max(width, min(step * 2.01, 0.15))  # noqa: PLW2901
        tops = np.arange(1 + 1e-6, 0.7, -0.01)
        top, middle, bottom = (np.searchsorted(values, tops - n * width) for n in range(3))
        inside, below = top - middle, middle - bottom
        piles.append(float(np.max(np.where(inside > 2.5 * below + 8, inside - below, 0))))
    return max(piles)


def signal_to_noise(samples: Samples) -> float:
    """In dB, over the whole clip. Each band's noise is read from its quietest moments.

    Digital silence is padding, and says nothing about the noise under the speech.
    """
    power = power_spectrogram(samples - samples.mean(), 512, 256, centred=False)
    bands = np.add.reduceat(power, _BAND_EDGES[:-1], axis=1)
    totals = bands.sum(1)
    silent = np.convolve(totals <= 1e-9 * totals.max(), np.ones(3), "full")[1:-1] > 0
    bands = bands[~silent]
    if len(bands) < 8:
        return _MAX_SNR
    smooth = (bands[:-2] + bands[1:-1] + bands[2:]) / 3
    # The quietest moments of steady noise lie under its mean, the more so in narrow bands.
    bias = (1 - 1.1 / np.sqrt(1.5 * np.diff(_BAND_EDGES))) ** -1
    noise = float((np.quantile(smooth, _QUIETEST, axis=0) * bias).sum())
    ratio = (float(bands.sum(1).mean()) - noise) / max(noise, 1e-30)
    return min(float(10 * np.log10(max(ratio, 0.01))), _MAX_SNR)
