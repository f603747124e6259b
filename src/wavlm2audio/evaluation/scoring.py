"""Scores estimates against references: files, folders, or the output of models."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from joblib import Parallel, cpu_count, delayed

from wavlm2audio import audio, progress
from wavlm2audio.dsp.waveform import RATE
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation import listening, pairing, pitch, pretrained
from wavlm2audio.evaluation.measures import ClipScores, Options, Signal, choose, read_limited, score
from wavlm2audio.evaluation.results import Results
from wavlm2audio.settings import Precision, Protocol
from wavlm2audio.storage import folders
from wavlm2audio.vocoder import Vocoder

_FEW = 8  # Fewer clips than this are done before workers could load torch.
_MAX_WORKERS = 16


def evaluate(
    reference: Path | str,
    estimate: Path | str | None = None,
    *,
    models: Sequence[str | Path] = (),
    measures: str | Sequence[str] | None = None,
    split: str | None = None,
    target: Path | str | None = None,
    html: Path | str | None = None,
    crepe: pitch.Size = "tiny",
    whisper: str = "whisper-base",
    language: str | None = None,
    protocol: Protocol = "default",
    with_pitch: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
) -> Results:
    """Scores `estimate`, and each model's reconstruction, against `reference`.

    With `target`, recordings of the wanted voice, the estimate is scored as a conversion.
    """
    if estimate is None and not models:
        raise InputError("Give an estimate to score, or --model to reconstruct with.")
    voice = tuple(folders.listed([Path(target).resolve()], audio.SUFFIXES)) if target else ()
    options = Options(choose(measures, has_target=bool(voice)), crepe, whisper, language, voice)
    originals = pairing.references(Path(reference), split)
    systems: dict[str, dict[str, Path]] = {}
    unpaired: list[Path] = []
    if estimate is not None:
        systems[str(estimate)], unpaired = pairing.pair(originals, Path(estimate))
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
            originals, systems, options, shown=listening.MAX_CLIPS if html else 0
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
    *,
    shown: int = 0,
) -> tuple[list[ClipScores], dict[str, Sequence[listening.Panel]]]:
    """Each clip's scores, and page panels for `shown` clips spread over the set."""
    if "cer" in options.measures:
        pretrained.whisper(options.whisper)  # Downloaded once, and a wrong name fails at once.
    names = [name for name in originals if any(name in made for made in systems.values())]
    drawn = {names[len(names) * index // shown] for index in range(shown)}
    calls = (
        delayed(_score_clip)(
            name,
            originals[name].absolute(),
            {system: made[name].absolute() for system, made in systems.items() if name in made},
            options,
            draw=name in drawn,
        )
        for name in names
    )
    workers = min(cpu_count(), _MAX_WORKERS) if len(names) > _FEW else 1
    outcomes = Parallel(workers, return_as="generator")(calls)
    clips, panels = [], {}
    for name, (scores, pictures) in zip(
        names, progress.track(outcomes, "Scoring", total=len(names)), strict=True
    ):
        clips += scores
        if len(pictures) > 1:
            panels[name] = pictures
    return clips, panels


def _score_clip(
    name: str, original: Path, estimates: Mapping[str, Path], options: Options, *, draw: bool
) -> tuple[list[ClipScores], list[listening.Panel]]:
    def failed(system: str, error: str) -> ClipScores:
        return ClipScores(name, system, dict.fromkeys(options.measures), error=error)

    try:
        reference = Signal(read_limited(original), options)
    except InputError as error:
        return [failed(system, str(error)) for system in estimates], []
    scores, panels = [], [listening.panel(reference)] if draw else []
    for system, path in estimates.items():
        try:
            estimate, values, blanks = score(reference, read_limited(path))
        except InputError as error:
            scores.append(failed(system, f"{path}: {getattr(error, 'reason', error)}"))
            continue
        scores.append(ClipScores(name, system, values, blanks))
        if draw:
            panels.append(listening.panel(estimate, scores[-1]))
    return scores, panels
