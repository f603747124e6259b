"""The measures by name, and one clip's scores on them."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from wavlm2audio import audio
from wavlm2audio.dsp.mel import log_mel
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation import cepstrum, perceptual, pitch, pooling, pretrained
from wavlm2audio.evaluation.perceptual import UnscorableError

MAX_MINUTES = 30
_SILENT_SHARE = 1e-3  # Of the reference's RMS.
_ESTIMATES = (
    "Give an estimate to score, or --model to reconstruct with. Without one, choose --measures "
    "dnsmos, or give --text or --target."
)


@dataclass(frozen=True)
class Options:
    measures: tuple[str, ...]
    crepe: pitch.Size = "tiny"
    whisper: str = "whisper-base"
    language: str | None = None
    target: tuple[Path, ...] = ()  # Recordings of the voice that a conversion aims at.
    has_reference: bool = True
    has_text: bool = False


class Signal:
    """Audio, with each analysis made at most once."""

    def __init__(
        self,
        samples: Samples,
        options: Options,
        original: "Signal | None" = None,
        *,
        text: str | None = None,
        number: int = 0,
    ) -> None:
        """`text` is what it really says, and `number` its place in the set."""
        self.samples, self.options, self.original = samples, options, original
        self.text, self.number = text, number

    @cached_property
    def pitch(self) -> pitch.Pitch:
        return pitch.track(self.samples, self.options.crepe)

    @cached_property
    def cepstrum(self) -> NDArray[np.float64]:
        perceptual.require_sound(
            self.original.samples if self.original else self.samples, self.samples
        )
        return cepstrum.analyse(self.samples)

    @cached_property
    def log_mel(self) -> torch.Tensor:
        return log_mel(torch.tensor(self.samples))

    @cached_property
    def dnsmos(self) -> float:
        return pretrained.dnsmos(self.samples)

    @cached_property
    def voice(self) -> Samples:
        return pretrained.voice_print([self.samples])

    @cached_property
    def transcript(self) -> tuple[str, str | None]:
        language = self.options.language or (self.original.transcript[1] if self.original else None)
        if perceptual.is_silent(self.samples):  # Whisper invents words for silence.
            return "", language
        return pretrained.transcribe(self.samples, self.options.whisper, language)


@lru_cache(1024)
def _voice_of(paths: tuple[Path, ...], _stamps: tuple[int, ...]) -> Samples:
    return pretrained.voice_print([audio.read(path) for path in paths])


def _voice(*paths: Path) -> Samples:
    return _voice_of(paths, tuple(path.stat().st_mtime_ns for path in paths))


def _target_similarity(_: Signal, estimate: Signal) -> float:
    return float(estimate.voice @ _voice(*estimate.options.target))


def _trials(reference: Signal, estimate: Signal) -> tuple[float, float]:
    """Similarities to one of the target's clips: the estimate's, and another real clip's."""
    if len(target := reference.options.target) < 2:
        raise UnscorableError("it needs two clips of the target or more")
    drawn = np.random.default_rng(reference.number).choice(len(target), 2, replace=False)
    enrolled, real = (_voice(target[index]) for index in drawn)
    return float(estimate.voice @ enrolled), float(real @ enrolled)


def _errors(reference: Signal, estimate: Signal, *, words: bool) -> tuple[float, float]:
    """The rate, and the number of words or characters that it is of."""
    import jiwer

    said = pretrained.plain_words(reference.text) if reference.text else reference.transcript[0]
    if not said:
        raise UnscorableError("the reference has no words")
    rate = (jiwer.wer if words else jiwer.cer)(said, estimate.transcript[0])
    return float(rate), len(said.split() if words else said)


@dataclass(frozen=True)
class Measure:
    label: str
    better: Literal["lower", "higher"]
    digits: int
    score: Callable[[Signal, Signal], float | tuple[float, float]]  # It may have a companion.
    needs: Literal["alignment", "reference", "words", "nothing"] = "alignment"
    pool: pooling.Pool = pooling.mean


MEASURES = {
    "mcd": Measure(
        "MCD (dB)", "lower", 2, lambda r, e: cepstrum.distortion(r.cepstrum, e.cepstrum)
    ),
    "f0_rmse": Measure("F0 RMSE (Hz)", "lower", 1, lambda r, e: pitch.f0_rmse(r.pitch, e.pitch)),
    "f0_corr": Measure(
        "F0 correlation", "higher", 3, lambda r, e: pitch.f0_correlation(r.pitch, e.pitch)
    ),
    "vuv_f1": Measure("Voicing F1", "higher", 3, lambda r, e: pitch.voicing_f1(r.pitch, e.pitch)),
    "mel_l1": Measure(
        "Log-mel L1", "lower", 3, lambda r, e: float((r.log_mel - e.log_mel).abs().mean())
    ),
    "pesq": Measure("PESQ", "higher", 2, lambda r, e: perceptual.pesq(r.samples, e.samples)),
    "stoi": Measure("STOI", "higher", 3, lambda r, e: perceptual.stoi(r.samples, e.samples)),
    "dnsmos": Measure("DNSMOS P.808", "higher", 2, lambda _, e: e.dnsmos, "nothing"),
    "dnsmos_reference": Measure(
        "DNSMOS of the reference", "higher", 2, lambda r, _: r.dnsmos, "reference"
    ),
    "similarity": Measure(
        "Similarity to the reference",
        "higher",
        3,
        lambda r, e: float(r.voice @ e.voice),
        "reference",
    ),
    "cer": Measure(
        "Character error rate",
        "lower",
        3,
        partial(_errors, words=False),
        "words",
        pooling.error_rate,
    ),
    "wer": Measure(
        "Word error rate", "lower", 3, partial(_errors, words=True), "words", pooling.error_rate
    ),
    "target_similarity": Measure(
        "Similarity to the target", "higher", 3, _target_similarity, "nothing"
    ),
    "nearer_target": Measure(
        "Nearer the target",
        "higher",
        2,
        lambda r, e: float(_target_similarity(r, e) > r.voice @ e.voice),
        "reference",
    ),
    "eer": Measure("Equal error rate", "higher", 3, _trials, "nothing", pooling.equal_error_rate),
}
PAPER = ("mcd", "f0_rmse", "f0_corr", "vuv_f1", "mel_l1", "pesq", "stoi")
_NEED_TARGET = ("target_similarity", "nearer_target", "eer")
_GROUPS = {
    "paper": PAPER,
    "all": (*PAPER, "dnsmos", "dnsmos_reference", "similarity", "cer", "wer"),
    "conversion": (*_NEED_TARGET, "similarity", "cer", "f0_corr", "dnsmos"),
    "dnsmos": ("dnsmos", "dnsmos_reference"),
}


def chosen(options: Options) -> dict[str, Measure]:
    """A conversion should leave its source's voice behind."""
    measures = {name: MEASURES[name] for name in options.measures}
    if options.target and "similarity" in measures:
        label = "Similarity to the source"
        measures["similarity"] = replace(measures["similarity"], label=label, better="lower")
    return measures


def choose(
    names: str | Sequence[str] | None,
    *,
    has_target: bool,
    has_reference: bool = True,
    has_text: bool = False,
) -> tuple[str, ...]:
    """A group gives those of its measures that can be scored."""
    possible = {
        "nothing",
        *["words"] * has_text,
        *["alignment", "reference", "words"] * has_reference,
    }
    names = names or ["conversion" if has_target else "paper", *["wer", "cer"] * has_text]
    found: list[str] = []
    for name in names.replace(",", " ").split() if isinstance(names, str) else names:
        key = name.lower().replace("-", "_")
        if key not in (valid := [*_GROUPS, *MEASURES]):
            nearest = difflib.get_close_matches(key, valid, 1, 0)[0]
            raise InputError(
                f"There is no measure {name!r}. Did you mean {nearest!r}? All: {', '.join(valid)}."
            )
        if key not in _GROUPS and MEASURES[key].needs not in possible:
            raise InputError(f"{key} needs a reference. {_ESTIMATES}")
        found += [each for each in _GROUPS.get(key, (key,)) if MEASURES[each].needs in possible]
    if not found:
        raise InputError(_ESTIMATES)
    if not has_target and set(found) & set(_NEED_TARGET):
        raise InputError("Similarity to the target needs --target.")
    return tuple(dict.fromkeys(found))


@dataclass
class ClipScores:
    clip: str
    system: str
    values: dict[str, float | None]
    blanks: dict[str, str] = field(default_factory=dict)  # Why a value is missing.
    error: str = ""  # What is wrong with the input, which makes the command fail.
    failure: str = ""  # missing, silent, unreadable or another length.
    companions: dict[str, float] = field(default_factory=dict)


def read_limited(path: Path, minutes: int = MAX_MINUTES) -> Samples:
    """The header refuses most long files at once, but some understate their length."""
    declared, blocks, count = audio.duration(path) * RATE, [], 0
    for block in audio.stream(path):
        blocks.append(block)
        if max(declared, count := count + len(block)) > 60 * minutes * RATE:
            reason = f"over {minutes} minutes, the limit for scoring. Cut it up"
            raise audio.AudioError(path, reason)
    return np.concatenate(blocks)


def score(
    reference: Signal, samples: Samples, clip: str = "", system: str = ""
) -> tuple[Signal, ClipScores]:
    """Pads or cuts the estimate to the reference, since vocoders round to their own frames."""
    options, wanted, found = reference.options, len(reference.samples), len(samples)
    scores = ClipScores(clip, system, dict.fromkeys(options.measures))
    if aligned := abs(wanted - found) <= max(0.25 * RATE, 0.05 * wanted):
        samples = np.pad(samples[:wanted], (0, max(0, wanted - found)))
    estimate = Signal(samples, options, reference) if options.has_reference else reference
    expected = not (options.has_reference and perceptual.is_silent(reference.samples))
    faint = perceptual.is_silent(samples) or samples.std() < _SILENT_SHARE * reference.samples.std()
    if expected and faint:
        scores.failure = "silent"
        return estimate, scores
    for name in options.measures:
        if not aligned and MEASURES[name].needs == "alignment":
            scores.failure = "another length"
            scores.error = (
                f"the estimate lasts {found / RATE:.2f} s, and the reference {wanted / RATE:.2f} s"
            )
            continue
        try:
            value = MEASURES[name].score(reference, estimate)
        except UnscorableError as reason:
            scores.blanks[name] = str(reason)
            continue
        if isinstance(value, tuple):
            value, scores.companions[name] = value
        scores.values[name] = value
    return estimate, scores
