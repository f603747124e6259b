"""Conversion: every pair of speakers within a language, by each method and length of reference."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed

from benchmarks import common
from wavlm2audio import Converter, Features, Vocoder, audio
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.evaluation.measures import MEASURES, Options, Signal, score

_LENGTHS = 60, 8
_METHODS = "knn", "linear", "flow"
_MEASURES = "nearer_target", "target_similarity", "cer", "f0_corr", "dnsmos"
_HELD_SECONDS = 15

Row = tuple[tuple[str, int, str], dict[str, float | None]]


def _plain_knn(source: Features, reference: Features) -> Features:
    """kNN-VC as published: the mean of the four nearest frames by cosine, on one layer."""
    keys = reference.values / np.linalg.norm(reference.values, axis=1, keepdims=True)
    nearest = torch.from_numpy(source.values @ keys.T).topk(4).indices.numpy()
    return source.with_values(reference.values[nearest].mean(1))


@cache
def _models() -> tuple[Converter, Vocoder, Vocoder]:
    return Converter.load(), Vocoder.load("latent"), Vocoder.load("fidelity")


def _split(folder: Path) -> tuple[tuple[Path, ...], Samples]:
    """The clips to score against, and the rest as one reference."""
    rest, held = sorted(folder.iterdir()), []
    while sum(map(audio.duration, held)) < _HELD_SECONDS:
        held.append(rest.pop())
    return tuple(held), np.concatenate([audio.read(path) for path in rest])


def _sources(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if 4 <= audio.duration(path) <= 12]


def _onto(target: Path, speakers: list[Path], language: str) -> list[Row]:
    converter, latent, fidelity = _models()
    held, speech = _split(target)
    references = {seconds: speech[: seconds * RATE] for seconds in _LENGTHS}
    voices = {seconds: converter.voice((part, RATE)) for seconds, part in references.items()}
    frames = {seconds: latent.encode(part, RATE) for seconds, part in references.items()}
    options, rows = Options(_MEASURES, language=language, target=held), []
    # What similarity can reach: the target's own other clips.
    for path in _sources(target):
        if path not in held:
            real = Signal(audio.read(path), Options(("target_similarity",), target=held))
            rows.append(((language, 0, "real"), score(real, real.samples)[1]))
    for speaker in (other for other in speakers if other != target):
        clips = _sources(speaker)
        samples = audio.read(clips[speakers.index(target) % len(clips)])
        source, features = Signal(samples, options), latent.encode(samples, RATE)
        made = {(0, "reconstruct"): fidelity.reconstruct(samples, RATE)}
        for seconds, voice in voices.items():
            made[seconds, "plain kNN"] = latent.decode(_plain_knn(features, frames[seconds]))
            for method in _METHODS:
                made[seconds, method] = converter.convert(samples, RATE, voice, method=method)
        rows += [((language, *key), score(source, each)[1]) for key, each in made.items()]
    return rows


def conversion(_: Path) -> None:
    """WAVLM2AUDIO_VOICES names a folder of speakers' folders, such as fr-anne and en-bob."""
    languages = defaultdict(list)
    for folder in sorted(Path(os.environ["WAVLM2AUDIO_VOICES"]).glob("*-*")):
        languages[folder.name.split("-")[0]].append(folder)
    jobs = (delayed(_onto)(one, all_, name) for name, all_ in languages.items() for one in all_)
    groups = defaultdict(list)
    for key, values in (row for rows in Parallel(-1)(jobs) for row in rows):
        groups[key].append(values)

    def rows() -> Iterator[list[object]]:
        for (language, seconds, method), pairs in groups.items():
            found = ([p[name] for p in pairs if p.get(name) is not None] for name in _MEASURES)
            means = (float(np.mean(values)) if values else "" for values in found)
            name = f"{method} (default)" if seconds and method == best_method(seconds) else method
            yield [f"{language}, {len(pairs)} clips", f"{seconds} s", name, *means]

    labels = [MEASURES[name].label for name in _MEASURES]
    common.table("Conversion", ["Language", "Reference", "Method", *labels], rows())
