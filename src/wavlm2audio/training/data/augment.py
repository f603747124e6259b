"""Perturbs a recording before it is encoded, which gives a new pair of features and audio."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from wavlm2audio.dsp import levels
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.training.data import conditions

_SPEEDS = np.array([0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.2])
# With the corpus's own range, these reach from about 60 to 600 Hz.
_FAR_SPEEDS = np.array([0.7, 0.8, 1.3, 1.4, 1.5, 1.6, 1.7, 1.8, 2.0])
_CODECS = ("libmp3lame", 24_000), ("aac", 20_000), ("libopus", 10_000), ("pcm_mulaw", 128_000)
_SECOND_CONDITION = 0.25


def augment(samples: Samples, random: Generator) -> Samples:
    """Another ordinary recording."""
    # Resampling makes other voices, and moves a codec's traces off their usual frequencies.
    samples = conditions.faster(samples, random.choice(_SPEEDS))
    shift = random.integers(min(320, len(samples)))
    samples = samples[shift:] * np.float32(random.choice([-1, 1]))
    if random.random() < 0.5:
        samples = conditions.coloured(samples, 4, random)
    if random.random() < 0.3:  # Corpora are trimmed, but users' recordings have pauses.
        place = random.choice([0, len(samples), int(random.integers(len(samples)))])
        pause = np.zeros(int(random.uniform(0.3, 1.5) * RATE), np.float32)
        samples = np.concatenate([samples[:place], pause, samples[place:]])
    if random.random() < 0.4:
        noise = conditions.noise(len(samples), random.choice([0, 5, 10, 10]), random)
        samples = conditions.mixed(samples, noise, random.uniform(25, 65))
    return _within_full_scale(samples)


def _stepped(samples: Samples, random: Generator) -> Samples:
    """A loud passage, or a slam, beside speech that is far quieter."""
    under = random.uniform(12, 40)
    if random.random() < 0.2:
        length = int(random.uniform(0.05, 0.5) * RATE)
        slam = conditions.noise(length, 10, random) * np.geomspace(1, 0.01, length, dtype="f4")
        slam *= np.float32(levels.rms(samples) / levels.rms(slam) * 10 ** (under / 25))
        place = random.integers(len(samples))
        samples = np.pad(samples, (0, length))
        samples[place : place + length] += slam
        return samples
    edge = random.uniform(0.2, 0.55) * len(samples)
    gains = np.interp(np.arange(len(samples)), [edge, edge + 400], [1, 10 ** (-under / 20)])
    stepped: Samples = samples * gains[:: random.choice([-1, 1])].astype(np.float32)
    return stepped


def _on_the_telephone(samples: Samples, random: Generator) -> Samples:
    low, high = random.choice([50, 200, 300, 300, 400]), random.uniform(3100, 4000)
    return conditions.band_limited(samples, low, high, random.choice([3, 4, 6, 8, 16, 40]))


def _in_a_room(samples: Samples, random: Generator) -> Samples:
    return conditions.in_a_room(samples, random.uniform(0.15, 0.9), random.uniform(-3, 12), random)


def _with_a_background(samples: Samples, random: Generator) -> Samples:
    length = len(samples)
    sounds: list[Callable[[], Samples]] = [
        lambda: np.resize(conditions.faster(samples[::-1].copy(), 1.3), length),
        lambda: conditions.music(length, random),
        lambda: conditions.noise(length, 6, random),
    ]
    return conditions.mixed(samples, sounds[random.integers(3)](), random.uniform(8, 25))


# In the order in which they happen to a voice, each with how often it is drawn.
_HARD: list[tuple[Callable[[Samples, Generator], Samples], float]] = [
    (lambda x, random: conditions.faster(x, random.choice(_FAR_SPEEDS)), 0.28),
    (conditions.whispered, 0.02),
    (_stepped, 0.25),
    (_with_a_background, 0.06),
    (_in_a_room, 0.17),
    (_on_the_telephone, 0.18),
    (lambda x, random: conditions.through_codec(x, *_CODECS[random.integers(4)]), 0.04),
]


def degrade(samples: Samples, random: Generator) -> Samples:
    """Under one hard condition, or two."""
    if len(samples) < RATE // 10:
        return samples
    count = 1 + (random.random() < _SECOND_CONDITION)
    for index in sorted(random.choice(len(_HARD), count, False, [share for _, share in _HARD])):
        samples = _within_full_scale(_HARD[index][0](samples, random))
    return samples


def disguise(samples: Samples, length: int, hard_share: float, random: Generator) -> Samples:
    """The same words, played over `length` samples through another microphone."""
    samples = np.resize(conditions.faster(samples, len(samples) / length), length)
    samples = conditions.coloured(samples, 5, random)
    if random.random() < hard_share:
        condition = (_with_a_background, _in_a_room, _on_the_telephone)[random.integers(3)]
        samples = condition(samples, random)
    return samples


def _within_full_scale(samples: Samples) -> Samples:
    return samples / np.float32(max(1, np.abs(samples).max()))
