"""The vocoder: audio to features, and features to audio."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.waveform import Samples, from_array, to_numpy
from wavlm2audio.errors import InputError
from wavlm2audio.features import Features
from wavlm2audio.inference import bare, chunks, compatibility, tuning
from wavlm2audio.inference.bandwidth import Widener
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
from wavlm2audio.storage import encoders, feature_files, models, writing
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
        if self.config.encoder:
            self.load_encoder()
        self._signature = self._signature or tuning.signature(self._module)
        return self._module

    def load_encoder(self) -> None:
        """Happens by itself on first use: decoding needs no encoder."""
        with self._lock:
            if self._module.encoder is None:
                encoder = encoders.load_matching(self.config.reads, self._encoder_copy)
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

    def save(self, folder: Path | str) -> None:
        """Writes a model's folder, with any change that was made to `module`'s decoder."""
        encoder = self._module.encoder
        if encoder and encoder.fingerprint() != self.config.reads.fingerprint:
            raise InputError(
                "The encoder's weights have changed, and a model's folder does not hold them. "
                "Train only module.generator, or save module.state_dict() yourself."
            )
        if not models.is_model(folder := Path(folder)):
            writing.require_empty(folder, "a wavlm2audio model")
        models.save(self._module, self.config, folder / models.CONFIG)

    def encode(self, audio: Any, sample_rate: float, *, with_pitch: bool = False) -> Features:
        """Takes NumPy or torch audio at any rate, mono or stereo."""
        samples = from_array(audio, sample_rate, self.input_rate)
        parts = list(self.encode_stream([samples], with_pitch=with_pitch))
        return replace(Features.concatenate(parts), samples=len(samples))

    def decode(self, features: Any, *, pitch: Any = None, rate: int | None = None) -> Samples:
        """Takes `Features`, a (frames, width) array, all the hidden states, or a file of any.

        `pitch` is in Hz every 10 ms, and replaces any that the features have.
        """
        widener = Widener(self.sample_rate, without_input(rate))
        pitch = getattr(features, "pitch", None) if pitch is None else pitch
        if isinstance(features, str | Path):
            blocks = self.decode_stream(Path(features), pitch=pitch)
        elif isinstance(features, Features) and features.origin:
            compatibility.check_origin(features.origin, self.origin)
            whole = Frames(features.values, features.loudness)
            blocks = self._decode(whole.cut, len(features), features.samples, pitch)
        else:
            array = to_numpy(features)
            blocks = self._decode_bare(lambda: array, pitch)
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

    def decode_stream(self, path: Path, *, pitch: Any = None) -> Iterator[Samples]:
        """Like `decode`, on a feature file or an array's, in constant memory."""
        if feature_files.is_bare(path):
            return self._decode_bare(feature_files.opener(path), pitch)
        file = feature_files.FeatureFile(path)
        compatibility.check_origin(file.origin, self.origin)
        return self._decode(
            file.read, file.frames, file.samples, file.pitch if pitch is None else pitch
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
        self, read: Callable[[slice], Frames], frames: int, samples: int | None, pitch: Any
    ) -> Iterator[Samples]:
        if not frames:
            raise InputError("The features have no frames.")
        rates, streams, track = self.config.rates, self._streams(), None
        if pitch is not None and not self.takes_pitch:
            log.warning("Warning: this model reads the pitch from the features, not from a track.")
        elif pitch is not None:
            hertz = torch.tensor(to_numpy(pitch).astype(np.float32).reshape(-1))
            track = streams.module.fitted_pitch(hertz, frames).numpy()

        def part(start: int) -> Frames:
            stop = start + _BLOCK_FRAMES
            found = compatibility.of_width(read(slice(start, stop)), streams.module.width)
            return found._replace(pitch=None if track is None else track[2 * start : 2 * stop])

        # Another program may have cut or stretched the frames.
        whole = samples is not None and -(-samples // rates.input_hop) == frames
        parts = map(part, range(0, frames, _BLOCK_FRAMES))
        audio = streams.decode(parts, whole=whole, pitched=track is not None)
        return chunks.cut(audio, rates.output_samples(samples)) if whole and samples else audio

    def _decode_bare(self, opened: bare.Opened, pitch: Any) -> Iterator[Samples]:
        module = self._streams().module
        array = bare.reader(opened, module)

        def read(frames: slice) -> Frames:
            values = array.read(frames)
            return Frames(values, np.full(len(values), REFERENCE, np.float32))

        audio = chunks.cut(self._decode(read, array.frames, None, pitch), array.samples)
        if module.holds_level:
            return compatibility.unless_overloaded(audio)
        return with_quiet_pauses(audio, self.sample_rate)
