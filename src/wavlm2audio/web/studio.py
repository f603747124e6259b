"""The models and voices that a server offers, and its limits."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

from wavlm2audio.conversion.converter import Converter
from wavlm2audio.conversion.vocoder_engine import VocoderEngine
from wavlm2audio.conversion.voice import Voice
from wavlm2audio.errors import InputError
from wavlm2audio.settings import Precision
from wavlm2audio.vocoder import Vocoder

MAX_MEGABYTES, MAX_MINUTES = 100, 10

Served = TypeVar("Served")


class Studio:
    def __init__(
        self, models: list[str], voices: Sequence[Path] = (), *, device: str, precision: Precision
    ) -> None:
        self.voices = {path.stem: Voice.load(path) for path in voices}
        if len(self.voices) < len(voices):
            raise InputError("Each voice's file needs a name of its own.")
        self.vocoders = {
            name: Vocoder.load(name, device=device, precision=precision) for name in models
        }
        self._converter = cache(lambda: Converter.load(device=device, precision=precision))

    def vocoder(self, name: str | None) -> Vocoder:
        return _named(self.vocoders, name or next(iter(self.vocoders)), "model")

    def converter(self, name: str | None) -> Converter:
        own = name in (None, "converter")
        return self._converter() if own else Converter(VocoderEngine(self.vocoder(name)))

    def voice(self, name: str) -> Voice:
        return _named(self.voices, name, "voice")


def _named(served: Mapping[str, Served], name: str, kind: str) -> Served:
    if name not in served:
        raise InputError(
            f"There is no {kind} {name!r}. This server has: {', '.join(served) or 'none'}."
        )
    return served[name]
