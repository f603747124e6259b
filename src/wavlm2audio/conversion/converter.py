"""The converter: speech and a reference in, the same words in the reference's voice out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from wavlm2audio import audio as audio_io
from wavlm2audio.conversion import voice
from wavlm2audio.conversion.model import ConverterModel
from wavlm2audio.conversion.session import Session, Target
from wavlm2audio.conversion.voice import Voice
from wavlm2audio.dsp import dynamics, loudness
from wavlm2audio.dsp.waveform import RATE, Samples, from_array, within_scale
from wavlm2audio.encoders.base import Encoder
from wavlm2audio.errors import InputError
from wavlm2audio.inference import chunks
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.config import CHUNKS
from wavlm2audio.settings import Method, Precision
from wavlm2audio.storage import encoders, folders, models, writing

Reference = Voice | str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | tuple[Any, float]


_KNN_SECONDS = 5
_PART_FRAMES = 500  # A reference is encoded in parts about as long as a chunk.


class Converter:
    """Speaks recordings again in another voice, with no training for that voice."""

    sample_rate = RATE

    def __init__(self, model: ConverterModel, encoder: Encoder, runtime: Runtime) -> None:
        self.model, self.encoder = runtime.prepared(model), runtime.prepared(encoder)
        self.runtime = runtime
        self._targets: WeakKeyDictionary[Voice, Target] = WeakKeyDictionary()

    @classmethod
    def load(
        cls,
        model: str | Path = "converter",
        *,
        device: str = "auto",
        precision: Precision = "auto",
        encoder: str | Path | None = None,
        tune: bool = True,
    ) -> "Converter":
        """Loads the bundled converter, a folder or a hub id. `encoder` is a local copy."""
        runtime, loaded = Runtime.choose(device, precision, tune=tune), ConverterModel.load(model)
        copy = str(encoder) if encoder else None
        return cls(loaded, encoders.load_matching(loaded.config.encoder, copy), runtime)

    def fingerprint(self) -> str:
        return models.fingerprint(self.model, self.model.config)

    def voice(self, reference: Reference) -> Voice:
        """From files, folders, a saved voice, or a pair of audio and its sample rate."""
        if isinstance(reference, Voice):
            wanted = self.model.config.encoder
            return reference if reference.encoder.gives(wanted) else self._encode(reference.speech)
        if paths := _paths(reference):
            if not any(path.suffix.lower() == voice.SUFFIX and path.is_file() for path in paths):
                recordings = map(audio_io.stream, folders.listed(paths, audio_io.SUFFIXES))
                return self._encode(voice.gather_speech(recordings))
            if len(paths) > 1:
                raise InputError("A saved voice must be the only reference.")
            return self.voice(Voice.load(paths[0]))
        if not (isinstance(reference, tuple) and len(reference) == 2 and np.isscalar(reference[1])):
            raise InputError("A reference is a path, a list of them, a Voice, or (audio, rate).")
        return self._encode(voice.gather_speech([[from_array(*reference)]]))  # type: ignore[arg-type]

    def convert(
        self,
        audio: Any,
        sample_rate: float,
        to: Reference,
        *,
        method: Method = "auto",
        strength: float = 1,
        seed: int = 0,
    ) -> Samples:
        """Takes NumPy or torch audio. The result, at 16 kHz, has its length and loudness."""
        samples = from_array(audio, sample_rate)
        blocks = self.convert_stream([samples], to, method=method, strength=strength, seed=seed)
        return np.concatenate(list(blocks))

    def convert_stream(
        self,
        blocks: Iterable[Samples],
        to: Reference,
        *,
        method: Method = "auto",
        strength: float = 1,
        seed: int = 0,
    ) -> Iterator[Samples]:
        """Like `convert`, on blocks of 16 kHz audio, in constant memory."""
        if method not in get_args(Method):
            raise InputError(f"The method must be one of {', '.join(get_args(Method))}.")
        if not 0 <= strength <= 1:
            raise InputError(f"The strength must be from 0 to 1, not {strength}.")
        if (known := self.voice(to)) not in self._targets:
            self._targets[known] = self._describe(known)
        method = best_method(known.seconds) if method == "auto" else method
        session = Session(self.model, self._targets[known], method, strength, seed)

        def converted(chunk: Samples) -> Samples:
            source = loudness.centred(self._tensor(within_scale(chunk)))
            levelled = dynamics.levelled(source)
            made = session(self._states(levelled), levelled[0])[None, : len(chunk)]
            return dynamics.following(made, source)[0].cpu().numpy()

        return chunks.join(map(converted, chunks.split(blocks, CHUNKS, RATE)), CHUNKS, RATE)

    def _tensor(self, samples: Samples) -> Tensor:
        return torch.tensor(samples[None], device=self.runtime.device)

    @torch.no_grad()
    def _states(self, audio: Tensor) -> Tensor:
        with self.runtime.autocast():
            states: Tensor = self.encoder(loudness.for_encoder(audio, self.encoder.hop))[:, 0]
        return states

    def _encode(self, speech: Samples) -> Voice:
        frames = speech.reshape(-1, self.encoder.hop)
        parts = np.array_split(frames, max(1, round(len(frames) / _PART_FRAMES)))
        states = [self._states(self._tensor(part.ravel())).half().cpu() for part in parts]
        return Voice(speech, torch.cat(states, 1), self.model.config.encoder)

    def _describe(self, known: Voice) -> Target:
        states, audio = known.states.to(self.runtime.device), self._tensor(known.speech)[0]
        return Target.of(self.model.speech(states, audio, is_reference=True), self.model)


def _paths(reference: Reference) -> list[Path]:
    """Empty unless the reference is nothing but paths."""
    named = reference if isinstance(reference, list | tuple) else [reference]
    paths = [Path(name) for name in named if isinstance(name, str | os.PathLike)]
    return paths if len(paths) == len(named) else []


def best_method(seconds: float) -> Method:
    """By measurement on validation speakers: docs/converting.md."""
    return "knn" if seconds >= _KNN_SECONDS else "linear"


def convert(
    source: Path | str,
    to: Reference,
    output: Path | str,
    *,
    method: Method = "auto",
    strength: float = 1,
    seed: int = 0,
) -> None:
    """Converts one file with the bundled model. For many, load a `Converter` once."""
    writing.protect(
        folders.gather([Path(source), *_paths(to)], audio_io.SUFFIXES).paths, [Path(output)]
    )
    blocks = audio_io.stream(Path(source))
    converted = Converter.load().convert_stream(
        blocks, to, method=method, strength=strength, seed=seed
    )
    audio_io.write(output, converted)
