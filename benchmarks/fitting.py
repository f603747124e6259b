"""Ten minutes of `fit` for each kind of features, then its scores.

WAVLM2AUDIO_TEST_DATA names the folder that has speech/train, speech/test and speech/voices.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import librosa
import numpy as np
from joblib import Parallel, delayed

from benchmarks import common
from wavlm2audio import audio, evaluate
from wavlm2audio.corpus.clips import read_clips
from wavlm2audio.evaluation.measures import MEASURES

_MEASURES = "pesq", "stoi", "dnsmos"
_MEL_RATE = 24_000


def _speech(name: str) -> Path:
    return Path(os.environ["WAVLM2AUDIO_TEST_DATA"], "speech", name)


def _write_mel(source: Path, target: Path) -> None:
    """Vocos's features."""
    samples = audio.read(source, rate=_MEL_RATE)
    bands = {"n_fft": 1024, "hop_length": 256, "n_mels": 100, "htk": True, "norm": None}
    mel = librosa.feature.melspectrogram(
        y=samples, sr=_MEL_RATE, power=1, pad_mode="reflect", **bands
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    np.save(target.with_suffix(".npy"), np.log(mel.clip(min=1e-7)))


def write_mels(data: Path, folder: Path) -> Path:
    Parallel(-1)(delayed(_write_mel)(clip.path, folder / clip.name) for clip in read_clips(data))
    return folder


def _fit(model: Path, *options: object) -> Path:
    common.command("fit", "--data", _speech("train"), "-o", model, *options)
    return model


def _table(title: str, rows: Sequence[list], measures: Sequence[str] = _MEASURES) -> None:
    common.table(title, ["Features", *(MEASURES[name].label for name in measures)], rows)


def fit_mel(scratch: Path) -> None:
    model = _fit(scratch / "mel", "--features", write_mels(_speech("train"), scratch / "train"))
    rows = []
    for name in ("common-voice/fr", "siwis"):
        mels = write_mels(test := _speech(f"test/{name}"), scratch / "mels" / name)
        common.command("decode", mels, "-o", made := scratch / "made" / name, "--model", model)
        scores = evaluate(test, made, measures=_MEASURES).mean
        rows.append([f"Mel bands, on {name}", *map(scores.get, _MEASURES)])
    _table("Fitted to arrays", rows)


def _fit_two_layers(scratch: Path, encoder: str) -> None:
    test = _speech("test/common-voice/fr")
    for layer in (2, 6):
        model, rows = _fit(scratch / f"{layer}", "--encoder", encoder, "--layers", layer), []
        for pitch in (False, True):
            scores = evaluate(test, models=[model], measures=_MEASURES, with_pitch=pitch).mean
            name = f"{encoder}, layer {layer}" + ", with pitch" * pitch
            rows.append([name, *map(scores.get, _MEASURES)])
        _table("Fitted", rows)


def fit_layers(scratch: Path) -> None:
    _fit_two_layers(scratch, "facebook/wav2vec2-base-960h")


def fit_whisper(scratch: Path) -> None:
    _fit_two_layers(scratch, "openai/whisper-base")


def fit_units(scratch: Path) -> None:
    model = _fit(scratch / "units", "--layers", 6, "--units", 500)
    for speaker in _speech("voices").glob("en-*"):
        common.linked(speaker, scratch / "english" / speaker.name, 1)
    measures = (*_MEASURES, "cer")
    options = {"models": [model], "measures": measures, "with_pitch": True}
    sets = {"fr": _speech("test/common-voice/fr"), "en": scratch / "english"}
    scores = {key: evaluate(test, language=key, **options).mean for key, test in sets.items()}
    rows = [[f"500 units, {key}", *map(each.get, measures)] for key, each in scores.items()]
    _table("Fitted to units", rows, measures)
