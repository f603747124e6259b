"""The converter: speech and a reference in, the same words in the reference's voice out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack
from weakref import WeakKeyDictionary

import numpy as np

from wavlm2audio import audio as audio_io
from wavlm2audio.conversion import voice
from wavlm2audio.conversion.controls import Controls
from wavlm2audio.conversion.live import Live
from wavlm2audio.conversion.mel_engine import NO_ATTENTION, MelEngine
from wavlm2audio.conversion.model import CONFIG, ConverterModel
from wavlm2audio.conversion.session import Engine, Session
from wavlm2audio.conversion.vocoder_engine import VocoderEngine
from wavlm2audio.conversion.voice import Voice
from wavlm2audio.dsp.waveform import RATE, Samples, from_array
from wavlm2audio.errors import InputError
from wavlm2audio.inference import chunks
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.config import CHUNKS
from wavlm2audio.published import checkpoint
from wavlm2audio.settings import Method, Precision
from wavlm2audio.speaking import Rate, Speaking, joined_at
from wavlm2audio.storage import encoders, folders, models, writing
from wavlm2audio.vocoder import Vocoder

Reference = Voice | str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | tuple[Any, float]
Blend = Sequence[tuple[Reference, float]]


class LiveOptions(TypedDict, total=False):
    strength: float
    pitch: float
    keep_pitch: bool


class Options(LiveOptions, total=False):
    method: Method
    seed: int
    speed: float


class Converter:
    """Speaks recordings again in another voice, with no training for that voice."""

    sample_rate = RATE

    def __init__(self, engine: Engine[Any]) -> None:
        self.engine, self.runtime = engine, engine.runtime
        self._targets: WeakKeyDictionary[Voice, Any] = WeakKeyDictionary()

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
        """Loads a converter or a vocoder, by name, folder or hub id. `encoder` is a local copy."""
        runtime = Runtime.choose(device, precision, tune=tune)
        if checkpoint.is_named_by(model) or models.config_name(model, CONFIG) != CONFIG:
            options: dict[str, Any] = {"encoder": encoder, "tune": tune, "precision": precision}
            return cls(VocoderEngine(Vocoder.load(model, device=device, **options)))
        loaded, copy = ConverterModel.load(model), str(encoder) if encoder else None
        return cls(MelEngine(loaded, encoders.load_matching(loaded.config.encoder, copy), runtime))

    def fingerprint(self) -> str:
        return self.engine.fingerprint()

    def voice(self, reference: Reference) -> Voice:
        """From files, folders, a saved voice, or a pair of audio and its sample rate."""
        encode = self.engine.encode
        if isinstance(reference, Voice):
            return reference if self.engine.reads(reference) else encode(reference.speech)
        if paths := _paths(reference):
            if not any(path.suffix.lower() == voice.SUFFIX and path.is_file() for path in paths):
                recordings = map(audio_io.stream, folders.listed(paths, audio_io.SUFFIXES))
                return encode(voice.gather_speech(recordings))
            if len(paths) > 1:
                raise InputError("A saved voice must be the only reference.")
            return self.voice(Voice.load(paths[0]))
        if not (isinstance(reference, tuple) and len(reference) == 2 and np.isscalar(reference[1])):
            raise InputError("A reference is a path, a list of them, a Voice, or (audio, rate).")
        return encode(voice.gather_speech([[from_array(*reference)]]))  # type: ignore[arg-type]

    def convert(
        self,
        audio: Any,
        sample_rate: float,
        to: Reference | None = None,
        *,
        blend: Blend = (),
        rate: Rate = None,
        **options: Unpack[Options],
    ) -> Samples:
        """Takes NumPy or torch audio. The result has its length and loudness.

        Without `to`, the speech stays in its own voice. `blend` pairs other voices with shares.
        """
        blocks = self.convert_stream([from_array(audio, sample_rate)], to, blend=blend, **options)
        return joined_at(rate, blocks, RATE, sample_rate)

    def convert_stream(
        self,
        blocks: Iterable[Samples],
        to: Reference | None = None,
        *,
        blend: Blend = (),
        **options: Unpack[Options],
    ) -> Iterator[Samples]:
        """Like `convert`, on blocks of 16 kHz audio, in constant memory."""
        session = Session(self.engine, *self._mix(to, blend, Controls(**options)))
        return chunks.join(map(session, chunks.split(blocks, CHUNKS, RATE)), session.chunking, RATE)

    def speaking(
        self,
        to: Reference | None,
        blend: Blend,
        *,
        rate: Rate,
        track: int | None,
        **options: Unpack[Options],
    ) -> Speaking:
        """It reads the references, and refuses bad controls, once for all files."""
        known = None if to is None else self.voice(to)
        others = [(self.voice(reference), share) for reference, share in blend]
        controls = self._mix(known, others, Controls(**options))[1]
        model = partial(self.convert_stream, to=known, blend=others, **options)
        return Speaking(model, rate, track, keeps_time=controls.speed == 1)

    def live(
        self,
        to: Reference | None = None,
        *,
        blend: Blend = (),
        rate: int | None = None,
        **options: Unpack[LiveOptions],
    ) -> Live:
        """A stream that converts blocks as they come."""
        if unknown := options.keys() - LiveOptions.__annotations__.keys():
            raise InputError(f"Live conversion has no {', '.join(unknown)}.")
        if not (isinstance(self.engine, MelEngine) and self.engine.model.attention):
            raise InputError(f"{NO_ATTENTION} It cannot run live.")
        return Live(self.engine, *self._mix(to, blend, Controls(**options)), rate)

    def _mix(
        self, to: Reference | None, blend: Blend, controls: Controls
    ) -> tuple[list[tuple[Any, float]], Controls]:
        """Each voice as the engine knows it, with its weight. The source's own has the rest."""
        rest = 1 - sum(share for _, share in blend)
        if not (rest > -1e-6 and all(share >= 0 for _, share in blend)):
            raise InputError("The weights of blended voices must be positive, and total 1 at most.")
        shares = [*blend] if to is None else [(to, rest), *blend]
        voices = [(self.voice(reference), share) for reference, share in shares]
        seconds = min((known.seconds for known, _ in voices), default=0)
        controls = replace(controls, method=self.engine.method(controls, seconds))
        for known, _ in voices:
            if known not in self._targets:
                self._targets[known] = self.engine.describe(known)
        weights = ((self._targets[known], share * controls.strength) for known, share in voices)
        return [(target, weight) for target, weight in weights if weight > 0], controls


def _paths(reference: Reference | None) -> list[Path]:
    """Empty unless the reference is nothing but paths."""
    named = reference if isinstance(reference, list | tuple) else [reference]
    paths = [Path(name) for name in named if isinstance(name, str | os.PathLike)]
    return paths if len(paths) == len(named) else []


def convert(
    source: Path | str,
    to: Reference | None,
    output: Path | str,
    *,
    blend: Blend = (),
    rate: Rate = None,
    **options: Unpack[Options],
) -> None:
    """Converts one file with the bundled model. For many, load a `Converter` once."""
    inputs = [Path(source), *_paths(to), *(path for each, _ in blend for path in _paths(each))]
    writing.protect(folders.gather(inputs, audio_io.SUFFIXES).paths, [Path(output)])
    speaking = Converter.load().speaking(to, blend, rate=rate, track=None, **options)
    speaking.save(Path(source), Path(output))
