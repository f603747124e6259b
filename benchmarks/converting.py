"""Conversion, between every pair of speakers within a language.

WAVLM2AUDIO_VOICES names a folder of speakers' folders, such as fr-anne and en-bob.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from benchmarks import common
from wavlm2audio import Converter, Vocoder, audio
from wavlm2audio.conversion.voice import Voice
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.evaluation.measures import MEASURES, Options, Signal, score

_MEASURES = "nearer_target", "target_similarity", "cer", "f0_corr", "dnsmos"
_HELD_SECONDS = 15
_CLIPS = 3

System = tuple[str, int]  # A method, `live` or a vocoder, and the seconds of reference.
Row = tuple[tuple[str, ...], dict[str, float | None]]


@cache
def _converter(name: str, precision: str = "auto") -> Converter:
    return Converter.load(name, precision=precision)


@cache
def _split(folder: Path) -> tuple[tuple[Path, ...], Samples]:
    """The clips to score against, and the rest as one reference."""
    rest, held = sorted(folder.iterdir()), []
    while sum(map(audio.duration, held)) < _HELD_SECONDS:
        held.append(rest.pop())
    return tuple(held), np.concatenate([audio.read(path) for path in rest])


@cache
def _voice(folder: Path, seconds: int) -> Voice:
    return _converter("converter").voice((_split(folder)[1][: seconds * RATE], RATE))


def _sources(folder: Path) -> list[Path]:
    """Those nearest to 4 to 12 s."""
    return sorted(sorted(folder.iterdir()), key=lambda p: max(4, abs(audio.duration(p) - 8)))[
        :_CLIPS
    ]


def _converted(samples: Samples, voice: Voice, name: str) -> Samples:
    if name == "live":
        live = _converter("converter", "float32").live(voice)
        return np.concatenate([live.push(samples), live.flush()])
    if name == "latent":
        return _converter(name).convert(samples, RATE, voice)
    return _converter("converter").convert(samples, RATE, voice, method=name)


def _characters(source: Signal) -> dict[str, float | None]:
    return {"characters": len(source.transcript[0])}


def _from(speaker: Path, others: Sequence[Path], systems: Sequence[System]) -> Iterator[Row]:
    language = speaker.name.split("-")[0]
    for path in _sources(speaker):
        source = Signal(audio.read(path), Options((), language=language))
        for target in others:
            source.options = Options(_MEASURES, language=language, target=_split(target)[0])
            for name, seconds in systems:
                values = score(source, _converted(source.samples, _voice(target, seconds), name))[
                    1
                ].values
                yield (language, f"{seconds} s", name), values | _characters(source)


def _edits(speaker: Path, _: Sequence[Path]) -> Iterator[Row]:
    language, converter = speaker.name.split("-")[0], _converter("converter")
    options, fidelity = Options((), language=language, target=_split(speaker)[0]), Vocoder.load()
    for path in _sources(speaker):
        source = Signal(samples := audio.read(path), options)
        made = {
            "reconstruct": (fidelity.reconstruct(samples, RATE), 1),
            "unedited": (converter.convert(samples, RATE), 1),
            "--pitch 4": (converter.convert(samples, RATE, pitch=4), 1),
            "--speed 0.8": (converter.convert(samples, RATE, speed=0.8), 0.8),
        }
        for name, (each, speed) in made.items():
            result = Signal(each, options, source)
            before, after = (np.median(x.pitch.hertz[x.pitch.voiced]) for x in (source, result))
            values = {
                "cer": MEASURES["cer"].score(source, result)[0],
                "semitones": 12 * np.log2(after / before),
                "milliseconds": 1000 * abs(len(each) - len(samples) / speed) / RATE,
            }
            yield (language, name), values | _characters(source)


def _means(
    job: Callable[..., Iterator[Row]], names: Sequence[str], *rest: object
) -> Iterator[list]:
    """Character errors are pooled, so each clip counts for its length."""
    languages = defaultdict(list)
    for folder in sorted(Path(os.environ["WAVLM2AUDIO_VOICES"]).glob("*-*")):
        languages[folder.name.split("-")[0]].append(folder)
    jobs = (
        delayed(lambda *given: list(job(*given)))(one, [x for x in each if x != one], *rest)
        for each in languages.values()
        for one in each
    )
    groups = defaultdict(list)
    for key, values in (row for rows in Parallel(-1)(jobs) for row in rows):
        groups[key].append(values)

    def mean(clips: list[dict], name: str) -> float:
        scored = [clip for clip in clips if clip[name] is not None]
        weights = [clip["characters"] if name == "cer" else 1 for clip in scored]
        return float(np.average([clip[name] for clip in scored], weights=weights))

    for key, clips in groups.items():
        yield [*key, len(clips), *(mean(clips, name) for name in names)]


def _table(title: str, systems: Sequence[System]) -> None:
    header = ["Language", "Reference", "Method", "Clips", *(MEASURES[m].label for m in _MEASURES)]
    common.table(title, header, _means(_from, _MEASURES, systems))


def conversion(_: Path) -> None:
    _table("Conversion", [("auto", 60), ("auto", 8), ("live", 60)])


def methods(_: Path) -> None:
    _table("Other methods", [(name, 60) for name in ("knn", "linear", "flow", "latent")])


def edits(_: Path) -> None:
    header = ["Language", "Edit", "Clips", "Character errors", "Semitones", "Length's error (ms)"]
    common.table("In one's own voice", header, _means(_edits, ["cer", "semitones", "milliseconds"]))
