"""Models that stand in for a listener: how good it sounds, who speaks and what is said."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from functools import cache, partial
from importlib import resources
from typing import Any
from unittest import mock

import numpy as np
import torch

from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation.perceptual import UnscorableError, is_silent
from wavlm2audio.storage.pretrained import quiet_transformers

_DNSMOS_SECONDS = 9.01
_WHISPER_SAMPLES = 30 * RATE


@cache
def _dnsmos_session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    model = resources.files("speechmos") / "dnsmos_models" / "model_v8.onnx"
    return onnxruntime.InferenceSession(str(model), options)


def dnsmos(samples: Samples) -> float:
    """P.808 as speechmos gives it, without its P.835 model, which takes most of its time."""
    import librosa

    if is_silent(samples):
        raise UnscorableError("the audio is silent")
    while len(samples) < _DNSMOS_SECONDS * RATE:
        samples = np.tile(samples, 2)
    scores = []
    for second in range(max(1, len(samples) // RATE - 9)):
        window = samples[second * RATE : (second + 9) * RATE]
        power = librosa.feature.melspectrogram(
            y=window, sr=RATE, n_fft=321, hop_length=160, n_mels=120
        )
        levels = librosa.power_to_db(power, ref=np.max).T[None] / 40 + 1
        scores.append(_dnsmos_session().run(None, {"input_1": levels.astype(np.float32)})[0].item())
    return float(np.mean(scores))


@cache
def _resemblyzer() -> tuple[Any, Any]:
    with warnings.catch_warnings(action="ignore"):  # It imports deprecated modules.
        import resemblyzer
    # Its weights are part of its package, and in a format that torch 2.16 reads no other way.
    # Only its own module sees the change, since other threads may be loading users' files.
    trusting = mock.Mock(wraps=torch, load=partial(torch.load, weights_only=False))
    with mock.patch.object(resemblyzer.voice_encoder, "torch", trusting):
        return resemblyzer.VoiceEncoder("cpu", verbose=False), resemblyzer.preprocess_wav


def voice_print(recordings: Sequence[Samples]) -> Samples:
    """Resemblyzer's embedding, of unit length. It hears loudness, so each clip gets one level."""
    encoder, prepare = _resemblyzer()
    audible = (s - s.mean() for s in recordings if len(s) > RATE // 10 and not is_silent(s))
    speech = [prepare(s * np.float32(REFERENCE / s.std())) for s in audible]
    if not (speech := [samples for samples in speech if len(samples)]):
        raise UnscorableError("no speech was found")
    embedding: Samples = encoder.embed_speaker(speech)
    return embedding


@cache
def whisper(name: str) -> tuple[Any, Any]:
    transformers = quiet_transformers()
    source = f"openai/{name}" if re.fullmatch(r"whisper-[\w.-]+", name) else name
    try:
        model = transformers.WhisperForConditionalGeneration.from_pretrained(
            source, dtype=torch.float32
        )
        return transformers.WhisperProcessor.from_pretrained(source), model
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load {source}: download it, then pass its folder as --whisper."
        ) from error


@torch.no_grad()
def transcribe(samples: Samples, name: str, language: str | None) -> tuple[str, str | None]:
    """Plain words, and their language, which is detected unless given."""
    processor, model = whisper(name)
    settings, texts = model.generation_config, []
    for part in np.array_split(samples, -(-len(samples) // _WHISPER_SAMPLES)):
        inputs = processor(part, sampling_rate=RATE, return_tensors="pt").input_features
        heard = model.get_encoder()(inputs)
        if language is None and settings.is_multilingual:
            token = model.detect_language(encoder_outputs=heard)[0]
            language = processor.tokenizer.decode(token).strip("<|>")
        try:
            # The cap stops a transcript that loops from running on.
            tokens = model.generate(
                encoder_outputs=heard,
                max_new_tokens=min(440, 16 + 12 * len(part) // RATE),
                **(
                    {"language": language, "task": "transcribe"} if settings.is_multilingual else {}
                ),
            )
        except ValueError as error:
            raise InputError(f"Whisper refused: {str(error)[:120]}") from error
        texts += processor.batch_decode(tokens, skip_special_tokens=True)
    return plain_words(" ".join(texts)), language


def plain_words(text: str) -> str:
    """In lower case, without punctuation."""
    letters = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(
        "".join(" " if unicodedata.category(c)[0] in "PS" else c for c in letters).split()
    )
