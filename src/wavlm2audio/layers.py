"""Any layers of an encoder, with no decoder."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from wavlm2audio.dsp.waveform import Samples, from_array
from wavlm2audio.features import Features
from wavlm2audio.inference import chunks
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.inference.streams import Encoding
from wavlm2audio.model.analyser import Analyser
from wavlm2audio.model.config import Origin, Rates, parse_layers
from wavlm2audio.settings import Precision
from wavlm2audio.storage import encoders
from wavlm2audio.storage.feature_files import Values
from wavlm2audio.storage.records import digest


class Layers:
    """They are exactly what a model that is fitted to the same layers reads."""

    def __init__(
        self,
        encoder: str | Path,
        layers: str | int,
        *,
        normalize: bool = True,
        device: str = "auto",
        precision: Precision = "auto",
        tune: bool = True,
    ) -> None:
        self.runtime = runtime = Runtime.choose(device, precision, tune=tune)
        source = encoders.EncoderSource.open(str(encoder))
        loaded = source.load(parse_layers(str(layers), source.depth), normalize=normalize)
        self.config = encoders.describe(loaded, source.name, source.revision)
        analyser = runtime.prepared(Analyser(Rates(), loaded))
        self.input_rate = analyser.rates.input
        self._encode = Encoding(analyser, runtime, self.config.chunks)

    def fingerprint(self) -> str:
        return digest(self.config.model_dump())

    def encode(self, audio: Any, sample_rate: float) -> Values:
        """(layers, frames, width), at 50 frames a second."""
        parts = self.encode_stream([from_array(audio, sample_rate, self.input_rate)])
        joined = np.concatenate([part.values for part in parts])
        return np.stack(np.split(joined, len(self.config.layers), 1))

    def encode_stream(
        self, blocks: Iterable[Samples], *, with_pitch: bool = False
    ) -> Iterator[Features]:
        """In constant memory. Several layers lie side by side in each frame, with no origin."""
        single, counted = len(self.config.layers) == 1, chunks.Counted(blocks)
        origin = Origin(encoder=self.config, weights=(1,)) if single else None
        for values, loudness, pitch in self._encode(counted, with_pitch=with_pitch):
            yield Features(values, loudness, origin, counted.length, pitch)
