"""The vocoder: audio to features, and features to audio."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from wavlm2audio import audio as audio_io
from wavlm2audio import (
    checkpoint,
    compatibility,
    encoders,
    feature_files,
    files,
    loudness,
    pipeline,
    published,
)
from wavlm2audio.audio import RATE, Samples
from wavlm2audio.chunks import Block
from wavlm2audio.config import CHUNK_FRAMES, Precision, Protocol
from wavlm2audio.decoder import Decoder
from wavlm2audio.errors import InputError
from wavlm2audio.features import Features, concatenate
from wavlm2audio.nn.encoder import Encoder
from wavlm2audio.runtime import Runtime


class Vocoder:
    """Encodes speech to 50 frames of features a second, and decodes them at 16 kHz."""

    sample_rate = RATE

    def __init__(
        self, decoder: Decoder, runtime: Runtime, encoder: Encoder | str | None = None
    ) -> None:
        self.decoder, self.runtime = decoder.to(runtime.device).eval(), runtime
        self.config = decoder.config
        self._encoder = encoder.to(runtime.device) if isinstance(encoder, Encoder) else encoder
        self._loading = threading.Lock()

    @classmethod
    def load(
        cls,
        model: str | Path = "fidelity",
        *,
        device: str = "auto",
        precision: Precision = "auto",
        encoder: str | Path | None = None,
    ) -> "Vocoder":
        """Loads a bundled model, a folder, a hub id, `published` or a .pt file of its kind.

        `encoder` points to a local copy of the model's encoder.
        """
        runtime = Runtime.choose(device, precision)
        if published.names_checkpoint(model):
            own_encoder, decoder = published.load(model)
            return cls(decoder, runtime, own_encoder)
        return cls(checkpoint.load_decoder(model), runtime, str(encoder) if encoder else None)

    def load_encoder(self) -> Encoder:
        """Happens by itself on first use: decoding needs no encoder."""
        with self._loading:
            if not isinstance(self._encoder, Encoder):
                loaded = encoders.load_matching(self.config.encoder, self._encoder)
                self._encoder = loaded.to(self.runtime.device)
            return self._encoder

    def encode(self, audio: Any, sample_rate: float) -> Features:
        """Takes NumPy or torch audio at any rate, with any channels."""
        return concatenate(list(self.encode_stream([audio_io.from_array(audio, sample_rate)])))

    def decode(self, features: Any) -> Samples:
        """Takes `Features`, a (frames, width) array, or all of the encoder's hidden states."""
        if isinstance(features, Features):
            compatibility.check_origin(features.origin, self.decoder.origin)
            blocks = self._decode([features], features.samples)
        else:
            states = isinstance(features, tuple | list)
            parts = [audio_io.to_numpy(part) for part in features] if states else features
            array = audio_io.to_numpy(parts)
            blocks = self._decode_bare(lambda: array)
        return np.concatenate(list(blocks))

    def reconstruct(
        self, audio: Any, sample_rate: float, *, protocol: Protocol = "default"
    ) -> Samples:
        """Encodes and decodes. The result has the input's length and loudness."""
        samples = audio_io.from_array(audio, sample_rate)
        return np.concatenate(list(self.reconstruct_stream([samples], protocol=protocol)))

    def encode_stream(self, blocks: Iterable[Samples]) -> Iterator[Features]:
        """Like `encode`, on blocks of 16 kHz audio, in constant memory."""
        counted, origin = pipeline.Counted(blocks), self.decoder.origin
        for rows in pipeline.encode(counted, self._fused, self.runtime):
            yield Features(*pipeline.unpack(rows), origin, counted.samples)

    def decode_stream(self, path: Path) -> Iterator[Samples]:
        """Like `decode`, on a feature file or a .npy array, in constant memory."""
        if path.suffix.lower() == ".npy":
            return self._decode_bare(lambda: feature_files.map_array(path))
        file = feature_files.FeatureFile(path)
        compatibility.check_origin(file.origin, self.decoder.origin)
        return self._decode(map(file.read, _slices(file.frames)), file.samples)

    def reconstruct_stream(
        self, blocks: Iterable[Samples], *, protocol: Protocol = "default"
    ) -> Iterator[Samples]:
        """Like `reconstruct`, on blocks of 16 kHz audio, in constant memory."""
        if protocol not in get_args(Protocol):
            raise InputError(f"The protocol must be one of {', '.join(get_args(Protocol))}.")
        if protocol == "published":
            rebuild = self._raw_chunk if self.config.stretched else self._chunk
            return _with_published_peak(pipeline.overlap_add(blocks, rebuild))
        if self.config.stretched:
            return pipeline.overlap_add(blocks, self._chunk)
        return pipeline.reconstruct(blocks, self._fused, self.decoder, self.runtime)

    def reconstruct_file(self, source: Path | str, target: Path | str) -> None:
        files.protect([Path(source)], [Path(target)])
        audio_io.write(target, self.reconstruct_stream(audio_io.stream(Path(source))))

    def _fused(self, audio: Tensor) -> Tensor:
        features: Tensor = self.decoder.fusion(self.load_encoder()(audio, aligned=True))
        return features

    def _raw_chunk(self, chunk: Samples) -> Samples:
        def network(audio: Tensor) -> Tensor:
            output: Tensor = self.decoder(
                self.decoder.fusion(self.load_encoder()(audio)), len(chunk)
            )
            return output

        return self.runtime.run(network, chunk[None])[0]  # type: ignore[no-any-return]

    def _chunk(self, chunk: Samples) -> Samples:
        if not self.config.stretched:
            return self.reconstruct(chunk, RATE)
        return loudness.at_level(self._raw_chunk(chunk), loudness.for_encoder(chunk)[1])

    def _decode(self, parts: Iterable[Features], samples: int | None) -> Iterator[Samples]:
        def rows(part: Features) -> Block:
            return pipeline.pack(
                compatibility.as_frames(part.values, self.config.encoder), part.loudness
            )

        uncut = samples is not None
        audio = pipeline.decode(map(rows, parts), self.decoder, self.runtime, uncut=uncut)
        return audio if samples is None else pipeline.cut(audio, samples)

    def _decode_bare(self, opened: Callable[[], NDArray[Any]]) -> Iterator[Samples]:
        """`opened` is called for each block, so that a mapped file's pages leave memory."""
        encoder, origin = self.config.encoder, self.decoder.origin

        def part(frames: slice) -> Features:
            array = compatibility.as_frames_or_stack(opened(), encoder)[..., frames, :]
            if array.ndim == 3:
                states = array[list(encoder.layers)].astype(np.float32)
                array = self.runtime.run(self.decoder.fusion, states)
            values = array.astype(np.float32)
            return Features(values, np.full(len(values), loudness.REFERENCE, np.float32), origin)

        count = compatibility.as_frames_or_stack(opened(), encoder).shape[-2]
        sample = part(slice(None, None, -(-count // 1000))).values
        compatibility.check_statistics(sample, self.decoder.statistics, encoder)
        return self._decode(map(part, _slices(count)), None)


def _slices(frames: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_FRAMES) for start in range(0, frames, CHUNK_FRAMES))


def _with_published_peak(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """The peak is known only at the end, so the audio waits on disk."""
    with tempfile.TemporaryFile() as spool:
        peak = 0.0
        for block in blocks:
            peak = max(peak, float(np.abs(block).max(initial=0)))
            spool.write(block.tobytes())
        spool.seek(0)
        gain = np.float32(loudness.PUBLISHED_PEAK / peak if peak > 1e-6 else 0)
        while data := spool.read(1 << 20):
            yield np.frombuffer(data, np.float32) * gain
