"""The listening page: each original beside its reconstructions, in one HTML file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wavlm2audio import audio
from wavlm2audio.dsp.waveform import RATE
from wavlm2audio.evaluation import pitch
from wavlm2audio.evaluation.measures import ClipScores, Signal
from wavlm2audio.evaluation.results import Results
from wavlm2audio.reports import pages
from wavlm2audio.storage import writing

MAX_CLIPS = 200
SECONDS = 30
_TARGET_CLIPS = 3


@dataclass(frozen=True)
class Panel:
    audio: str = ""
    spectrogram: str = ""
    pitch: str = ""  # An SVG path, on a 1000 by 100 canvas from 50 to 500 Hz on a log scale.
    scores: ClipScores | None = None


def panels(
    original: Signal, others: Sequence[tuple[Signal | None, ClipScores]], *, playable: bool = True
) -> list[Panel]:
    """The original's and then the others', with one scale of level. None stands for no audio."""
    shown = [(original, None), *others] if original.options.has_reference else others
    clips = [signal.samples[: SECONDS * RATE] for signal, _ in shown if signal]
    pictures = (pages.data_url("image/jpeg", picture) for picture in pages.spectrograms(*clips))
    return [
        Panel(
            pages.audio_url(signal.samples[: SECONDS * RATE]) if playable else "",
            next(pictures),
            _contour(signal),
            scores,
        )
        if signal
        else Panel(scores=scores)
        for signal, scores in shown
    ]


def _contour(signal: Signal) -> str:
    frames = min(len(signal.samples), SECONDS * RATE) // pitch.HOP + 1
    voiced = signal.pitch.voiced[:frames]
    heights = 100 - 100 * np.log10(signal.pitch.hertz[:frames] / 50)
    return "".join(
        f"{'L' if i and voiced[i - 1] else 'M'}{1000 * i / frames:.0f} {heights[i]:.1f}"
        for i in np.flatnonzero(voiced)
    )


def write(path: Path, results: Results, clips: dict[str, Sequence[Panel]]) -> None:
    targets = results.options.target[:_TARGET_CLIPS]
    voices = [(path.name, pages.audio_url(audio.read(path, 0, SECONDS))) for path in targets]
    page = pages.render("listening.html", results=results, clips=clips, voices=voices)
    writing.write_text(path, page)
