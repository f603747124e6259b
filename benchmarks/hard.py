"""Quality where speech is hard: quiet, high, on a telephone or in a room. And ringing in noise."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage, signal

from benchmarks import common
from wavlm2audio import Vocoder
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.evaluation.perceptual import pesq
from wavlm2audio.training.data import conditions

_TELEPHONE = signal.butter(8, (300, 3400), "bandpass", fs=RATE, output="sos")
# Each is scored on its end, for as long as the clip or the case, whichever is shorter.
_CASES: dict[str, Callable[[Samples], Samples]] = {
    "As recorded": lambda x: x,
    "Repeated 30 dB lower": lambda x: np.concatenate([x, x * 10 ** (-30 / 20)]),
    "1.6 times as fast": lambda x: conditions.faster(x, 1.6),
    "300 to 3,400 Hz": lambda x: signal.sosfilt(_TELEPHONE, x).astype(np.float32),
    "In a room": lambda x: conditions.in_a_room(x, 0.5, 3, np.random.default_rng(0)),
}


def _ringing(vocoder: Vocoder, speech: Samples) -> tuple[float, float]:
    """In white noise after speech: the highest tone over its neighbours, and the level's error."""
    noise = np.random.default_rng(0).standard_normal(5 * RATE) * speech.std() / 100
    made = vocoder.reconstruct(np.concatenate([speech, noise]), RATE)[-4 * RATE :]
    hertz, power = signal.welch(made, RATE, nperseg=1024)
    excess = (power / ndimage.median_filter(power, 31))[(hertz >= 500) & (hertz <= 7500)]
    return 10 * np.log10(excess.max()), 20 * np.log10(made.std() / noise.std())


def hard(_: Path, models: tuple[str, ...] = ("fidelity", "latent")) -> None:
    """WAVLM2AUDIO_CLIPS names a folder of clean clips."""
    clips, vocoders = common.given_clips(), list(map(Vocoder.load, models))

    def score(vocoder: Vocoder, given: Samples, length: int) -> float:
        return pesq(given[-length:], vocoder.reconstruct(given, RATE)[-length:])

    def rows() -> Iterator[list[object]]:
        for name, case in _CASES.items():
            scores = [[score(each, case(x), len(x)) for each in vocoders] for x in clips]
            yield [f"{name}: PESQ", *np.mean(scores, 0).tolist()]
        found = np.mean([[_ringing(each, x) for each in vocoders] for x in clips[:4]], 0)
        yield ["Noise: the highest tone (dB)", *found[:, 0].tolist()]
        yield ["Noise: its level (dB)", *found[:, 1].tolist()]

    common.table("Hard speech", ["Case", *models], rows())
