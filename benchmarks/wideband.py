"""The predicted band above 8 kHz, against the real one and against a fixed tilt."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from scipy import signal

from benchmarks import common
from wavlm2audio import Vocoder, audio
from wavlm2audio.dsp.waveform import RATE, Samples, resample
from wavlm2audio.evaluation.perceptual import pesq
from wavlm2audio.storage import folders

_FULL = 48_000
_BANDS_KHZ = (0, 8), (6, 7), (8, 10), (10, 12), (12, 14), (13, 14)
# From 6 to 7 kHz to each band: the training speech's median.
_TILT_DB = np.array([[-1.8], [-4.0], [-7.7]])


def _levels(samples: Samples) -> np.ndarray:
    """(bands, frames), in dB for each hertz."""
    hertz, _, power = signal.spectrogram(samples, _FULL, "hann", 1024, 512, detrend=False)
    bands = [power[(hertz >= 1000 * a) & (hertz < 1000 * b)].mean(0) for a, b in _BANDS_KHZ]
    return 10 * np.log10(np.array(bands) + 1e-20)


def band_errors(path: Path, vocoder: Vocoder) -> tuple[float, float, float] | None:
    """Ours and the tilt's in dB, and the change in PESQ. None unless the clip reaches 14 kHz."""
    original = audio.read(path, rate=_FULL)
    real = _levels(original)
    loud = real[0] > real[0].max() - 30
    if np.median((real[5] - real[1])[loud]) < -25:
        return None
    plain, wide = (vocoder.reconstruct(original, _FULL, rate=rate) for rate in (None, "input"))
    made = _levels(np.resize(wide, len(original)))
    ours, tilted = (np.abs(x - real[2:5])[:, loud].mean() for x in (made[2:5], made[1] + _TILT_DB))
    before, after = (pesq(resample(original, _FULL), x) for x in (plain, resample(wide, _FULL)))
    return ours, tilted, after - before


def wideband(_: Path) -> None:
    """WAVLM2AUDIO_WIDEBAND names a folder of clips at 48 kHz."""
    paths = folders.gather([Path(os.environ["WAVLM2AUDIO_WIDEBAND"])], audio.SUFFIXES).paths
    vocoder = Vocoder.load()
    errors = list(filter(None, (band_errors(path, vocoder) for path in paths)))
    call = partial(vocoder.reconstruct, common.speech(30), RATE)
    times = common.interleaved({str(r): partial(call, rate=r) for r in (RATE, 44_100, _FULL)}, 7)
    plain, *wide = times.values()
    common.table(
        "Above 8 kHz",
        ["Clips", "Error (dB)", "A fixed tilt's", "Change in PESQ", "Time at 44.1 kHz", "At 48"],
        [[len(errors), *np.mean(errors, 0).tolist(), *(time / plain for time in wide)]],
    )
