"""Perturbs a recording before it is encoded, which gives a new pair of features and audio."""

import numpy as np

from wavlm2audio import audio, loudness
from wavlm2audio.audio import RATE, Samples

_BANDS_HZ = np.array([0, 100, 250, 600, 1500, 3500, 8000])
_SPEEDS = np.array([0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.2])


def _coloured(samples: Samples, spread_db: float, random: np.random.Generator) -> Samples:
    size = -(-len(samples) // 4096) * 4096
    curve = np.interp(
        np.fft.rfftfreq(size, 1 / RATE), _BANDS_HZ, random.normal(0, spread_db, len(_BANDS_HZ))
    )
    spectrum = np.fft.rfft(samples, size) * (10 ** (curve / 20)).astype(np.float32)
    return np.fft.irfft(spectrum)[: len(samples)].astype(np.float32)


def augment(samples: Samples, random: np.random.Generator) -> Samples:
    # Resampling makes other voices, and moves a codec's traces off their usual frequencies.
    samples = audio.resample(samples, RATE * random.choice(_SPEEDS))
    shift = random.integers(min(320, len(samples)))
    samples = samples[shift:] * np.float32(random.choice([-1, 1]))
    if random.random() < 0.5:
        samples = _coloured(samples, 4, random)
    if random.random() < 0.3:  # Corpora are trimmed, but users' recordings have pauses.
        place = random.choice([0, len(samples), int(random.integers(len(samples)))])
        pause = np.zeros(int(random.uniform(0.3, 1.5) * RATE), np.float32)
        samples = np.concatenate([samples[:place], pause, samples[place:]])
    if random.random() < 0.4:
        noise = _coloured(random.standard_normal(len(samples), np.float32), 10, random)
        gain = loudness.rms(samples) / loudness.rms(noise) * 10 ** (-random.uniform(25, 65) / 20)
        samples = samples + noise * np.float32(gain)
    return samples / np.float32(max(1, np.abs(samples).max()))
