"""Scores estimates against references: files, folders, or the output of models."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from joblib import Parallel, cpu_count, delayed

from wavlm2audio import audio, progress
from wavlm2audio.dsp.waveform import RATE
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation import inputs, listening, pitch, pretrained
from wavlm2audio.evaluation.measures import ClipScores, Options, Signal, choose, read_limited, score
from wavlm2audio.evaluation.results import Results
from wavlm2audio.settings import Precision, Protocol
from wavlm2audio.storage import folders
from wavlm2audio.vocoder import Vocoder

_LOADING_SECONDS = 6  # About what a process takes to import its libraries.
_MAX_WORKERS = 16

Outcome = tuple[list[ClipScores], list[listening.Panel]]


class _Original(NamedTuple):
    name: str
    path: Path
    text: str | None
    number: int


def evaluate(
    reference: Path | str,
    estimate: Path | str | Sequence[Path | str] | None = None,
    *,
    models: Sequence[str | Path] = (),
    measures: str | Sequence[str] | None = None,
    split: str | None = None,
    target: Path | str | None = None,
    text: Path | str | None = None,
    html: Path | str | None = None,
    crepe: pitch.Size = "tiny",
    whisper: str = "whisper-base",
    language: str | None = None,
    protocol: Protocol = "default",
    with_pitch: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
) -> Results:
    """Scores one estimate or several, and each model's reconstruction, against `reference`.

    With neither, `reference` itself gets the measures that need none. With `target`, recordings
    of the wanted voice, they are scored as conversions. `text` has the real transcripts.
    """
    given = [estimate] if isinstance(estimate, str | Path) else list(estimate or ())
    voice = tuple(folders.listed([Path(target).resolve()], audio.SUFFIXES)) if target else ()
    has = {"has_reference": bool(given or models), "has_text": text is not None}
    names = choose(measures, has_target=bool(voice), **has)
    options = Options(names, crepe, whisper, language, voice, **has)
    listed = inputs.references(Path(reference), split)
    texts = {} if text is None else inputs.transcripts(listed, Path(text))
    systems: dict[str, dict[str, Path]] = {}
    unpaired: list[Path] = []
    for source in given:
        systems[str(source)], alone = inputs.estimates(listed, Path(source))
        unpaired = list(dict.fromkeys([*unpaired, *alone]))
    originals = {clip.name: clip.path for clip in listed}
    if not options.has_reference:
        systems[str(reference)] = originals
    vocoders = {
        str(model): Vocoder.load(model, device=device, precision=precision) for model in models
    }
    about = {"reference": str(reference), "split": split}
    with tempfile.TemporaryDirectory() as scratch:
        for index, (name, vocoder) in enumerate(vocoders.items()):
            label = (f"model {name}" if name in systems else name) + " with pitch" * with_pitch
            systems[label] = reconstruct_all(
                vocoder,
                originals,
                Path(scratch, str(index)),
                protocol=protocol,
                with_pitch=with_pitch,
            )
            about |= {"protocol": protocol, "precision": vocoder.runtime.precision}
        clips, panels = score_all(
            originals, systems, options, texts, shown=listening.MAX_CLIPS if html else 0
        )
    results = Results(options, list(systems), clips, unpaired, about)
    if html:
        listening.write(Path(html), results, panels)
    return results


def reconstruct_all(
    vocoder: Vocoder, originals: Mapping[str, Path], folder: Path, **options: Any
) -> dict[str, Path]:
    vocoder.load_encoder()
    made = {name: folder / f"{index}.wav" for index, name in enumerate(originals)}
    for name in progress.track(made, "Reconstructing"):
        try:
            samples = read_limited(originals[name])
        except audio.AudioError:
            continue  # Scoring reads it again, and reports it.
        audio.write(made[name], vocoder.reconstruct(samples, RATE, **options), vocoder.sample_rate)
    return made


def score_all(
    originals: Mapping[str, Path],
    systems: Mapping[str, Mapping[str, Path]],
    options: Options,
    texts: Mapping[str, str],
    *,
    shown: int = 0,
) -> tuple[list[ClipScores], dict[str, Sequence[listening.Panel]]]:
    """Each clip's scores, and page panels for `shown` clips spread over the set."""
    if {"cer", "wer"} & set(options.measures):
        pretrained.whisper(options.whisper)  # Downloaded once, and a wrong name fails at once.
    names = [name for name in originals if any(name in made for made in systems.values())]
    drawn = {names[len(names) * index // shown] for index in range(shown)}
    jobs = [
        partial(
            _score_clip,
            _Original(name, path.absolute(), texts.get(name), number),
            {
                system: made[name].absolute() if name in made else None
                for system, made in systems.items()
            },
            options,
            draw=name in drawn,
        )
        for number, (name, path) in enumerate(originals.items())
    ]
    clips: list[ClipScores] = []
    panels: dict[str, Sequence[listening.Panel]] = {}
    for name, (scores, pictures) in zip(
        originals, progress.track(_run(jobs), "Scoring", total=len(jobs)), strict=True
    ):
        clips += scores
        if pictures:
            panels[name] = pictures
    return clips, panels


def _run(jobs: Sequence[Callable[[], Outcome]]) -> Iterator[Outcome]:
    """In order. Workers are started once the rest would take longer without them."""
    workers = min(cpu_count(), _MAX_WORKERS)
    for done, job in enumerate(jobs, 1):
        start = time.monotonic() + _LOADING_SECONDS * (done == 1)
        yield job()
        rest, each = len(jobs) - done, time.monotonic() - start
        if rest > 1 and each * rest * (1 - 1 / min(workers, rest)) > _LOADING_SECONDS:
            calls = (delayed(job)() for job in jobs[done:])
            yield from Parallel(min(workers, rest), return_as="generator")(calls)
            return


def _score_clip(
    original: _Original, estimates: Mapping[str, Path | None], options: Options, *, draw: bool
) -> Outcome:
    def unscored(system: str, **why: Any) -> ClipScores:
        return ClipScores(original.name, system, dict.fromkeys(options.measures), **why)

    if not any(estimates.values()):
        return [unscored(system, failure="missing") for system in estimates], []
    try:
        samples = read_limited(original.path)
    except InputError as error:
        return [unscored(system, error=str(error)) for system in estimates], []
    reference = Signal(samples, options, text=original.text, number=original.number)
    signals: list[tuple[Signal | None, ClipScores]] = []
    for system, path in estimates.items():
        if path is None:
            signals.append((None, unscored(system, failure="missing")))
            continue
        try:
            heard = samples if path == original.path else read_limited(path)
            signals.append(score(reference, heard, original.name, system))
        except audio.AudioError as error:
            signals.append((None, unscored(system, failure="unreadable", error=error.reason)))
        scores = signals[-1][1]
        scores.error = scores.error and f"{path}: {scores.error}"
    return [scores for _, scores in signals], listening.panels(reference, signals) if draw else []
