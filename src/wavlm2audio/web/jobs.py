"""What the app's buttons do with the files that they are given."""

import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from wavlm2audio import audio
from wavlm2audio.conversion import voice as voices
from wavlm2audio.conversion.controls import Controls
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation import listening
from wavlm2audio.evaluation.listening import Panel
from wavlm2audio.evaluation.measures import Options, Signal, read_limited, score
from wavlm2audio.extras import installed
from wavlm2audio.speaking import Rate, Speaking
from wavlm2audio.storage import video
from wavlm2audio.storage.audio_reader import Recording
from wavlm2audio.web.studio import MAX_MINUTES, Studio

# PESQ and similarity need a compiler to install, so they come with the evaluate extra alone.
_RECONSTRUCTION = ("pesq",) * installed("pesq") + ("stoi", "f0_corr", "dnsmos")
_EDIT = ("similarity",) * installed("resemblyzer") + ("f0_corr", "dnsmos")
_TARGET = ("target_similarity",) * installed("resemblyzer")
_COMPARED_SECONDS = 60
_SILENT = 5e-5  # The RMS of dither.

Report = Callable[[float, str], object]  # The share done, and what is being done.


@dataclass(frozen=True)
class Result:
    source: Path  # The upload that it belongs with.
    caption: str
    file: Path
    panel: Panel | None = None
    original: Panel | None = None  # Whose scores are those of the speech as it came.


def _names(paths: Sequence[Path]) -> str:
    return paths[0].stem + f" and {len(paths) - 1} more" * (len(paths) > 1)


def _settings(controls: Controls) -> list[str]:
    """Those that are not at their defaults."""
    words = {
        "method": controls.method,
        "strength": f"strength {controls.strength:g}",
        "pitch": f"pitch {controls.pitch:+g}",
        "keep_pitch": "own pitch",
        "speed": f"speed {controls.speed:g}",
    }
    return [text for key, text in words.items() if getattr(controls, key) != getattr(Controls, key)]


def _present(paths: Iterable[Path]) -> None:
    if gone := next((path for path in paths if not path.exists()), None):
        raise InputError(f"{gone.name} has expired. Upload it again.")


class Jobs:
    def __init__(self, studio: Studio, folder: Path) -> None:
        self.studio, self.folder = studio, folder
        # Trying other settings converts again, with the same references.
        self._voice = lru_cache(2)(lambda paths: studio.converter(None).voice(paths))

    def place(self, name: str, suffix: str) -> Path:
        (folder := self.folder / uuid.uuid4().hex).mkdir(parents=True)
        return folder / (re.sub(r"[^\w.+]+", "-", name).strip("-.")[:80] + suffix)

    def reconstruct(self, source: Path, rate: Rate, report: Report) -> list[Result]:
        """The original, then each model's reconstruction."""
        ways = {
            name: vocoder.speaking(rate=rate, track=None)
            for name, vocoder in self.studio.vocoders.items()
        }
        return self._spoken(source, _read(source), ways, Options(_RECONSTRUCTION), report)

    def convert(
        self,
        source: Path,
        wanted: Sequence[Path],
        blended: Sequence[Path],
        share: float,
        controls: Controls,
        rate: Rate,
        report: Report,
    ) -> list[Result]:
        """The original, then its conversion."""
        samples, words = _read(source), _settings(controls)
        if not (wanted or blended or controls.pitch or controls.speed != 1):
            raise InputError("Give the wanted voice, or change the pitch or the speed.")
        _present([*wanted, *blended])
        report(0, "Reading the voice")
        voice = self._voice(tuple(wanted)) if wanted else None
        blend = [(self._voice(tuple(blended)), share)] if blended else []
        words[:0] = [f"as {_names(wanted)}" if wanted else "own voice"]
        words += [f"{share:.0%} {_names(blended)}"] if blended else []
        options = Options(_EDIT)
        if voice:
            audio.write(
                target := self.place("target", ".wav"), voice.speech[: _COMPARED_SECONDS * RATE]
            )
            options = Options((*_TARGET, *_EDIT), target=(target,))
        if controls.speed != 1:
            options = replace(
                options, measures=tuple(m for m in options.measures if m != "f0_corr")
            )
        settings: dict[str, Any] = vars(controls)
        way = self.studio.converter(None).speaking(voice, blend, rate=rate, track=None, **settings)
        return self._spoken(source, samples, {", ".join(words): way}, options, report)

    def save_voice(self, wanted: Sequence[Path], report: Report) -> list[Result]:
        if not wanted:
            raise InputError("Upload or record the wanted voice first.")
        _present(wanted)
        report(0, "Reading the voice")
        voice = self._voice(tuple(wanted))
        voice.save(file := self.place(wanted[0].stem, voices.SUFFIX))
        return [
            Result(file, f"The voice of {_names(wanted)}: {voice.seconds:.0f} s of speech", file)
        ]

    def _spoken(
        self,
        source: Path,
        samples: Samples,
        ways: dict[str, Speaking],
        options: Options,
        report: Report,
    ) -> list[Result]:
        with video.picture_of(source, source.suffix, None) as picture:
            suffix = source.suffix.lower() if picture else ".wav"
        shown = listening.SECONDS * RATE
        original, files, scored = Signal(samples[:shown], options), [], []
        for label, way in ways.items():
            files.append(
                self.place(f"{source.stem[:30]} {label}", suffix if way.keeps_time else ".wav")
            )
            way(source, files[-1], files[-1].suffix, _Watch(report, label, len(samples)))
            report(1, "Scoring")
            scored.append(score(original, audio.read(files[-1], 0, listening.SECONDS)))
        first, *others = listening.panels(original, scored, playable=False)
        alone = tuple(name for name in options.measures if name in ("dnsmos", *_TARGET))
        original.options = replace(options, measures=alone, has_reference=False)
        first = replace(first, scores=score(original, original.samples)[1])
        copy = self.place(source.stem, ".wav")
        _copy_sound(source, copy)
        return [
            Result(
                source, f"{source.name}: the original", copy, replace(first, scores=None), first
            ),
            *(
                Result(source, f"{source.name}: {label}", file, panel, first)
                for label, file, panel in zip(ways, files, others, strict=True)
            ),
        ]


def _copy_sound(source: Path, target: Path) -> None:
    """In a format that any browser plays."""
    recording = Recording(source)
    audio.write(target, recording.mono(recording.rate), recording.rate)


def _read(path: Path) -> Samples:
    _present([path])
    if (samples := read_limited(path, MAX_MINUTES)).std() < _SILENT:
        raise InputError(f"{path.name} is silent. Check the microphone, or choose another file.")
    return samples


@dataclass(frozen=True)
class _Watch:
    report: Report
    doing: str
    length: int

    def __call__(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        """In short steps, so that a job can be cancelled between them."""
        done = 0
        for block in blocks:
            for start in range(0, len(block), 5 * RATE):
                self.report((done + start) / self.length, f"Speaking: {self.doing}")
                yield block[start : start + 5 * RATE]
            done += len(block)
