"""The listening page: each original beside its reconstructions, in one HTML file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wavlm2audio.dsp.waveform import RATE
from wavlm2audio.evaluation import pitch
from wavlm2audio.evaluation.measures import MEASURES, ClipScores, Signal
from wavlm2audio.evaluation.results import Results
from wavlm2audio.reports import pages
from wavlm2audio.storage import writing

MAX_CLIPS = 200
SECONDS = 30


@dataclass(frozen=True)
class Panel:
    audio: str
    spectrogram: str
    pitch: str  # An SVG path, on a 1000 by 100 canvas from 50 to 500 Hz on a log scale.
    scores: ClipScores | None = None


def panel(signal: Signal, scores: ClipScores | None = None, *, playable: bool = True) -> Panel:
    samples = signal.samples[: SECONDS * RATE]
    frames = len(samples) // pitch.HOP + 1
    voiced = signal.pitch.voiced[:frames]
    heights = 100 - 100 * np.log10(signal.pitch.hertz[:frames] / 50)
    steps = (
        f"{'L' if i and voiced[i - 1] else 'M'}{1000 * i / frames:.0f} {heights[i]:.1f}"
        for i in np.flatnonzero(voiced)
    )
    picture = pages.data_url("image/jpeg", pages.spectrogram_jpeg(samples))
    return Panel(pages.audio_url(samples) if playable else "", picture, "".join(steps), scores)


def write(path: Path, results: Results, clips: dict[str, Sequence[Panel]]) -> None:
    measures = {name: MEASURES[name] for name in results.options.measures}
    total = len({clip.clip for clip in results.clips})
    page = pages.render(
        "listening.html", results=results, clips=clips, measures=measures, total=total
    )
    writing.write_text(path, page)
