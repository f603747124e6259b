"""`latent` on features that are predicted, and on a pitch track that is edited."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks import common
from wavlm2audio import Vocoder
from wavlm2audio.dsp.waveform import RATE
from wavlm2audio.evaluation import perceptual, pitch

_COMPONENTS = 128
_SEMITONES = 4


def editing(_: Path, model: str = "latent") -> None:
    """WAVLM2AUDIO_CLIPS names a folder of clips. The components are those of their own features."""
    clips, vocoder = common.given_clips(), Vocoder.load(model)
    encoded = [vocoder.encode(clip, RATE, with_pitch=True) for clip in clips]
    frames, random = np.concatenate([each.values for each in encoded]), np.random.default_rng(0)
    mean, axes = frames.mean(0), np.linalg.eigh(np.cov(frames.T))[1][:, -_COMPONENTS:]
    changes: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "As encoded": lambda x: x,
        f"{_COMPONENTS} principal components": lambda x: (x - mean) @ axes @ axes.T + mean,
        "Averaged over three frames": lambda x: ndimage.uniform_filter1d(x, 3, 0),
        "With noise at 30% of their deviation": lambda x: random.normal(x, 0.3 * x.std()),
    }

    def rows() -> Iterator[list[object]]:
        for name, change in changes.items():
            scores = []
            for clip, features in zip(clips, encoded, strict=True):
                changed = features.with_values(change(features.values))
                changed.pitch = None
                made = vocoder.decode(changed)[: len(clip)]
                scores.append([perceptual.pesq(clip, made), perceptual.stoi(clip, made)])
            yield [name, *np.mean(scores, 0).tolist()]

    common.table("Changed features, with no pitch track", ["Features", "PESQ", "STOI"], rows())
    cents = []
    for features in encoded:
        wanted = features.pitch * 2 ** (_SEMITONES / 12)
        heard = pitch.track(vocoder.decode(features, pitch=wanted))
        steps = min(len(wanted), len(heard.hertz))
        voiced = np.flatnonzero(heard.voiced[:steps] & (wanted[:steps] > 0))
        cents += np.abs(1200 * np.log2(heard.hertz[voiced] / wanted[voiced])).tolist()
    common.table(
        f"A track moved by {_SEMITONES} semitones",
        ["Voiced frames within 50 cents (%)"],
        [[100 * float(np.mean(np.array(cents) < 50))]],
    )
