"""The measures by name, and one clip's scores on them."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from wavlm2audio import audio
from wavlm2audio.dsp.mel import log_mel
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation import cepstrum, perceptual, pitch, pretrained
from wavlm2audio.evaluation.perceptual import UnscorableError

MAX_MINUTES = 30


@dataclass(frozen=True)
class Options:
    measures: tuple[str, ...]
    crepe: pitch.Size = "tiny"
    whisper: str = "whisper-base"
    language: str | None = None
    target: tuple[Path, ...] = ()  # Recordings of the voice that a conversion aims at.


class Signal:
    """Audio, with each analysis made at most once."""

    def __init__(
        self, samples: Samples, options: Options, original: "Signal | None" = None
    ) -> None:
        self.samples, self.options, self.original = samples, options, original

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
        language = self.original.transcript[1] if self.original else self.options.language
        if perceptual.is_silent(self.samples):  # Whisper invents words for silence.
            return "", language
        return pretrained.transcribe(self.samples, self.options.whisper, language)


@lru_cache(16)
def _target_voice(paths: tuple[Path, ...], _stamps: tuple[int, ...]) -> Samples:
    return pretrained.voice_print([audio.read(path) for path in paths])


def _target_similarity(_: Signal, estimate: Signal) -> float:
    paths = estimate.options.target
    return float(estimate.voice @ _target_voice(paths, tuple(p.stat().st_mtime_ns for p in paths)))


def _character_error_rate(reference: Signal, estimate: Signal) -> float:
    import jiwer

    if not reference.transcript[0]:
        raise UnscorableError("Whisper heard no words in the reference")
    return float(jiwer.cer(reference.transcript[0], estimate.transcript[0]))


@dataclass(frozen=True)
class Measure:
    label: str
    better: Literal["lower", "higher"]
    digits: int
    score: Callable[[Signal, Signal], float]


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
    "dnsmos": Measure("DNSMOS P.808", "higher", 2, lambda _, e: e.dnsmos),
    "dnsmos_reference": Measure("DNSMOS of the reference", "higher", 2, lambda r, _: r.dnsmos),
    "similarity": Measure(
        "Similarity to the reference", "higher", 3, lambda r, e: float(r.voice @ e.voice)
    ),
    "cer": Measure("Character error rate", "lower", 3, _character_error_rate),
    "target_similarity": Measure("Similarity to the target", "higher", 3, _target_similarity),
    "nearer_target": Measure(
        "Nearer the target",
        "higher",
        2,
        lambda r, e: float(_target_similarity(r, e) > r.voice @ e.voice),
    ),
}
PAPER = ("mcd", "f0_rmse", "f0_corr", "vuv_f1", "mel_l1", "pesq", "stoi")
_NEED_TARGET = ("target_similarity", "nearer_target")
_GROUPS = {
    "paper": PAPER,
    "all": (*PAPER, "dnsmos", "dnsmos_reference", "similarity", "cer"),
    "conversion": (*_NEED_TARGET, "similarity", "cer", "f0_corr", "dnsmos"),
    "dnsmos": ("dnsmos", "dnsmos_reference"),
}


def choose(names: str | Sequence[str] | None, *, has_target: bool) -> tuple[str, ...]:
    names = names or ("conversion" if has_target else "paper")
    chosen: list[str] = []
    for name in names.replace(",", " ").split() if isinstance(names, str) else names:
        key = name.lower().replace("-", "_")
        if key not in (valid := [*_GROUPS, *MEASURES]):
            nearest = difflib.get_close_matches(key, valid, 1, 0)[0]
            raise InputError(
                f"There is no measure {name!r}. Did you mean {nearest!r}? All: {', '.join(valid)}."
            )
        chosen += _GROUPS.get(key, (key,))
    if not has_target and set(chosen) & set(_NEED_TARGET):
        raise InputError("Similarity to the target needs --target.")
    return tuple(dict.fromkeys(chosen))


@dataclass
class ClipScores:
    clip: str
    system: str
    values: dict[str, float | None]
    blanks: dict[str, str] = field(default_factory=dict)  # Why a value is missing.
    error: str = ""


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
    reference: Signal, samples: Samples
) -> tuple[Signal, dict[str, float | None], dict[str, str]]:
    """Pads or cuts the estimate to the reference, since vocoders round to their own frames."""
    wanted, found = len(reference.samples), len(samples)
    if abs(wanted - found) > max(0.25 * RATE, 0.05 * wanted):
        raise InputError(
            f"the estimate lasts {found / RATE:.2f} s, and the reference {wanted / RATE:.2f} s"
        )
    estimate = Signal(
        np.pad(samples[:wanted], (0, max(0, wanted - found))), reference.options, reference
    )
    values: dict[str, float | None] = {}
    blanks = {}
    for name in reference.options.measures:
        try:
            values[name] = MEASURES[name].score(reference, estimate)
        except UnscorableError as reason:
            values[name], blanks[name] = None, str(reason)
    return estimate, values, blanks
