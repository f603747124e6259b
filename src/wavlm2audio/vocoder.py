"""The vocoder: audio to features, and features to audio."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.waveform import Samples, from_array, to_numpy
from wavlm2audio.errors import InputError
from wavlm2audio.features import Features
from wavlm2audio.inference import chunks, compatibility, tuning
from wavlm2audio.inference.bandwidth import Widener
from wavlm2audio.inference.chunks import Block
from wavlm2audio.inference.pauses import with_quiet_pauses
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.inference.streams import Streams
from wavlm2audio.model.config import ModelConfig, Origin
from wavlm2audio.model.module import VocoderModule
from wavlm2audio.published import checkpoint
from wavlm2audio.published import protocol as published
from wavlm2audio.published.module import PublishedModule
from wavlm2audio.settings import Precision, Protocol
from wavlm2audio.speaking import Rate, Speaking, joined_at, without_input
from wavlm2audio.storage import encoders, feature_files, models
from wavlm2audio.storage.feature_files import Frames

log = logging.getLogger(__name__)

_BLOCK_FRAMES = 500


def build_module(config: ModelConfig) -> VocoderModule:
    return (PublishedModule if config.stretched else VocoderModule)(config)


def load_module(model: str | Path) -> VocoderModule:
    """Without its encoder, unless that is in the same file."""
    if checkpoint.is_named_by(model):
        return checkpoint.load(model)
    return models.load(build_module, ModelConfig, model, models.CONFIG)


class Vocoder:
    """Runs a model on arrays and files of any length. `module` is the model itself."""

    def __init__(self, module: VocoderModule, runtime: Runtime, encoder: str | None = None) -> None:
        self._module = module.to(runtime.device).requires_grad_(False).eval()
        self.runtime, self.config, self._encoder_copy = runtime, module.config, encoder
        self.sample_rate, self.input_rate = module.rates.output, module.rates.input
        self.takes_pitch = module.generator.takes_pitch
        self._current = Streams(module, runtime)
        self._signature: list[float] | None = None
        self._lock = threading.RLock()

    @classmethod
    def load(
        cls,
        model: str | Path = "fidelity",
        *,
        device: str = "auto",
        precision: Precision = "auto",
        encoder: str | Path | None = None,
        tune: bool = True,
    ) -> "Vocoder":
        """Loads a bundled model, a folder, a hub id, `published` or a .pt file of its kind.

        `encoder` points to a local copy of the model's encoder.
        """
        runtime = Runtime.choose(device, precision, tune=tune)
        return cls(load_module(model), runtime, str(encoder) if encoder else None)

    @property
    def module(self) -> VocoderModule:
        """A frozen `torch.nn.Module`. The other calls follow any change to its weights."""
        self.load_encoder()
        self._signature = self._signature or tuning.signature(self._module)
        return self._module

    def load_encoder(self) -> None:
        """Happens by itself on first use: decoding needs no encoder."""
        with self._lock:
            if self._module.encoder is None:
                encoder = encoders.load_matching(self.config.encoder, self._encoder_copy)
                self._module.encoder = encoder.to(self.runtime.device)
                self._current.module.encoder = self.runtime.prepared(encoder)

    def _streams(self) -> Streams:
        with self._lock:
            if self._signature and self._signature != (now := tuning.signature(self._module)):
                self._current, self._signature = Streams(self._module, self.runtime), now
            return self._current

    @property
    def origin(self) -> Origin:
        return self._module.origin

    def fingerprint(self) -> str:
        return models.fingerprint(self._module, self.config)

    def encode(self, audio: Any, sample_rate: float, *, with_pitch: bool = False) -> Features:
        """Takes NumPy or torch audio at any rate, mono or stereo."""
        samples = from_array(audio, sample_rate, self.input_rate)
        parts = list(self.encode_stream([samples], with_pitch=with_pitch))
        return replace(Features.concatenate(parts), samples=len(samples))

    def decode(self, features: Any, *, rate: int | None = None) -> Samples:
        """Takes `Features`, a (frames, width) array, or all of the encoder's hidden states."""
        widener = Widener(self.sample_rate, without_input(rate))
        if isinstance(features, Features) and features.origin:
            compatibility.check_origin(features.origin, self.origin)
            parts = [Frames(features.values, features.loudness, features.pitch)]
            blocks = self._decode(
                parts, features.samples, len(features), features.pitch is not None
            )
        else:
            array = to_numpy(features)
            blocks = self._decode_bare(lambda: array, getattr(features, "pitch", None))
        return np.concatenate(list(widener.stream(blocks)))

    def reconstruct(
        self,
        audio: Any,
        sample_rate: float,
        *,
        protocol: Protocol = "default",
        with_pitch: bool = False,
        rate: Rate = None,
    ) -> Samples:
        """Encodes and decodes. The result has the input's length and loudness."""
        samples = from_array(audio, sample_rate, self.input_rate)
        blocks = self.reconstruct_stream([samples], protocol=protocol, with_pitch=with_pitch)
        return joined_at(rate, blocks, self.sample_rate, sample_rate)

    def encode_stream(
        self, blocks: Iterable[Samples], *, with_pitch: bool = False
    ) -> Iterator[Features]:
        """Like `encode`, on blocks of audio at `input_rate`, in constant memory."""
        self.load_encoder()
        counted, origin = chunks.Counted(blocks), self.origin
        for values, loudness, pitch in self._streams().encode(counted, with_pitch=with_pitch):
            yield Features(values, loudness, origin, counted.length, pitch)

    def decode_stream(self, path: Path) -> Iterator[Samples]:
        """Like `decode`, on a feature file or a .npy array, in constant memory."""
        if feature_files.is_bare(path):
            return self._decode_bare(lambda: feature_files.map_array(path))
        file = feature_files.FeatureFile(path)
        compatibility.check_origin(file.origin, self.origin)
        return self._decode(
            map(file.read, _slices(file.frames)), file.samples, file.frames, file.has_pitch
        )

    def reconstruct_stream(
        self, blocks: Iterable[Samples], *, protocol: Protocol = "default", with_pitch: bool = False
    ) -> Iterator[Samples]:
        """Like `reconstruct`, on blocks of audio at `input_rate`, in constant memory."""
        if protocol not in get_args(Protocol):
            raise InputError(f"The protocol must be one of {', '.join(get_args(Protocol))}.")
        self.load_encoder()
        streams = self._streams()
        if protocol == "published":
            network = streams.with_pitch if with_pitch else streams.as_published
            made = streams.reconstruct(blocks, network, published.CHUNKS)
            return published.with_their_peak(made)
        network = streams.with_pitch if with_pitch else streams.rebuilder
        return streams.reconstruct(blocks, network, streams.module.chunking)

    def reconstruct_file(
        self, source: Path | str, target: Path | str, *, track: int | None = None, rate: Rate = None
    ) -> None:
        self.speaking(track=track, rate=rate).save(Path(source), Path(target))

    def speaking(
        self,
        *,
        rate: Rate,
        track: int | None,
        protocol: Protocol = "default",
        with_pitch: bool = False,
    ) -> Speaking:
        model = partial(self.reconstruct_stream, protocol=protocol, with_pitch=with_pitch)
        return Speaking(
            model, rate, track, input_rate=self.input_rate, output_rate=self.sample_rate
        )

    def _decode(
        self, parts: Iterable[Frames], samples: int | None, frames: int, has_pitch: bool
    ) -> Iterator[Samples]:
        if not frames:
            raise InputError("The features have no frames.")
        rates, streams = self.config.rates, self._streams()
        if (pitched := has_pitch and self.takes_pitch) != has_pitch:
            log.warning("Warning: this model reads the pitch from the features, not from a track.")
        parts = (compatibility.of_width(part, self.config.encoder) for part in parts)
        # Another program may have cut or stretched the frames.
        if samples is None or -(-samples // rates.input_hop) != frames:
            return streams.decode(parts, whole=False, pitched=pitched)
        audio = streams.decode(parts, whole=True, pitched=pitched)
        return chunks.cut(audio, rates.output_samples(samples))

    def _decode_bare(
        self, opened: Callable[[], NDArray[Any]], pitch: Block | None = None
    ) -> Iterator[Samples]:
        """`opened` is called for each block, so that a mapped file's pages leave memory."""
        encoder, weights = self.config.encoder, np.array(self.origin.weights, np.float32)

        def read(frames: slice) -> NDArray[Any]:
            return compatibility.as_frames_or_stack(opened(), encoder)[..., frames, :]

        def fused(frames: slice) -> Block:
            if (array := read(frames)).ndim == 3:
                array = np.einsum("l,ltw->tw", weights, array[list(encoder.layers)])
            return array.astype(np.float32)

        count = read(slice(None)).shape[-2]
        if (stack := read(slice(None, None, -(-count // 200)))).ndim == 3:
            compatibility.check_layers(stack)
        sample = fused(slice(None, None, -(-count // 1000)))
        compatibility.check_statistics(sample, self._streams().module.statistics, encoder)

        def part(frames: slice) -> Frames:
            values, steps = fused(frames), slice(2 * frames.start, 2 * frames.stop)
            loudness = np.full(len(values), REFERENCE, np.float32)
            return Frames(values, loudness, None if pitch is None else pitch[steps])

        audio = self._decode(map(part, _slices(count)), None, count, pitch is not None)
        return with_quiet_pauses(audio, self.sample_rate)


def _slices(frames: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_FRAMES) for start in range(0, frames, _BLOCK_FRAMES))
