"""What the app's two tabs do with a recording."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from wavlm2audio import audio
from wavlm2audio.conversion.converter import Converter
from wavlm2audio.conversion.vocoder_engine import VocoderEngine
from wavlm2audio.conversion.voice import Voice
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation import listening
from wavlm2audio.evaluation.measures import (
    MEASURES,
    ClipScores,
    Options,
    Signal,
    read_limited,
    score,
)
from wavlm2audio.extras import installed
from wavlm2audio.reports import pages
from wavlm2audio.settings import Method, Precision
from wavlm2audio.vocoder import Vocoder

MAX_MEGABYTES, MAX_MINUTES = 100, 10
# PESQ and similarity need a compiler to install, so they come with the evaluate extra alone.
_RECONSTRUCTION = ("pesq",) * installed("pesq") + ("stoi", "f0_corr", "dnsmos")
_CONVERSION = ("target_similarity", "similarity") * installed("resemblyzer") + ("f0_corr", "dnsmos")
# Beside a "wanted voice", the measure's own label would be read as similarity to that.
_LABELS = MEASURES | {
    "similarity": replace(MEASURES["similarity"], label="Similarity to the original")
}

Served = TypeVar("Served")
Report = Callable[[float, str], object]  # The share done, and what is being done.


@dataclass(frozen=True)
class Result:
    samples: Samples
    html: str


class Studio:
    def __init__(
        self, models: list[str], voices: Sequence[Path] = (), *, device: str, precision: Precision
    ) -> None:
        self.voices = {path.stem: Voice.load(path) for path in voices}
        if len(self.voices) < len(voices):
            raise InputError("Each voice's file needs a name of its own.")
        self.vocoders = {
            name: Vocoder.load(name, device=device, precision=precision) for name in models
        }
        self._converter = cache(lambda: Converter.load(device=device, precision=precision))
        # Moving the slider converts again, with the same reference.
        self._voice: Callable[[Path], Voice] = lru_cache(1)(
            lambda path: self._converter().voice((_read(path), RATE))
        )

    def vocoder(self, name: str | None) -> Vocoder:
        return _named(self.vocoders, name or next(iter(self.vocoders)), "model")

    def converter(self, name: str | None) -> Converter:
        own = name in (None, "converter")
        return self._converter() if own else Converter(VocoderEngine(self.vocoder(name)))

    def voice(self, name: str) -> Voice:
        return _named(self.voices, name, "voice")

    def reconstruct(self, recording: Path, report: Report) -> list[Result]:
        """The original, then each model's reconstruction."""
        samples, made = _read(recording), []
        for name, vocoder in self.vocoders.items():
            blocks = vocoder.reconstruct_stream([samples])
            made.append(_collect(blocks, len(samples), report, f"Reconstructing with {name}"))
        return _results(samples, made, Options(_RECONSTRUCTION), report)

    def convert(
        self, recording: Path, reference: Path, method: Method, strength: float, report: Report
    ) -> list[Result]:
        """The original, then its conversion."""
        samples = _read(recording)
        report(0, "Reading the reference")
        voice = self._voice(reference)
        blocks = self._converter().convert_stream(
            [samples], voice, method=method, strength=strength
        )
        made = _collect(blocks, len(samples), report, "Converting")
        return _results(samples, [made], Options(_CONVERSION, target=(reference,)), report)


def _named(served: Mapping[str, Served], name: str, kind: str) -> Served:
    if name not in served:
        raise InputError(
            f"There is no {kind} {name!r}. This server has: {', '.join(served) or 'none'}."
        )
    return served[name]


def _read(path: Path) -> Samples:
    if not path.exists():
        raise InputError("That upload has been removed. Upload it again.")
    try:
        return read_limited(path, MAX_MINUTES)
    except audio.AudioError as error:
        raise InputError(f"{path.name}: {error.reason}.") from error


def _collect(blocks: Iterable[Samples], length: int, report: Report, doing: str) -> Samples:
    def reported() -> Iterator[Samples]:
        done = 0
        report(0, doing)
        for block in blocks:
            yield block
            done += len(block)
            report(done / length, doing)

    return np.concatenate(list(reported()))


def _results(
    samples: Samples, made: list[Samples], options: Options, report: Report
) -> list[Result]:
    shown = listening.SECONDS * RATE
    original = Signal(samples[:shown], options)
    panels = [listening.panel(original, playable=False)]
    for index, estimate in enumerate(made):
        report(index / len(made), "Scoring")
        signal, values, blanks = score(original, estimate[:shown])
        panels.append(listening.panel(signal, ClipScores("", "", values, blanks), playable=False))
    return [
        Result(each, pages.render("result.html", panel=panel, original=panels[0], measures=_LABELS))
        for each, panel in zip([samples, *made], panels, strict=True)
    ]
