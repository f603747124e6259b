"""Runs a module over streams of any length, one chunk at a time."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from wavlm2audio.dsp.levels import SILENCE
from wavlm2audio.dsp.waveform import Samples, within_scale
from wavlm2audio.errors import InputError
from wavlm2audio.inference import chunks
from wavlm2audio.inference.batching import Batcher
from wavlm2audio.inference.chunks import Block
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.analyser import Analyser
from wavlm2audio.model.config import CHUNKS, Chunking, Rates
from wavlm2audio.model.module import VocoderModule
from wavlm2audio.storage.feature_files import Frames, checked_pitch

_MAX_STEP = 8


def _spliced(chunking: Chunking) -> Chunking:
    """A unit cannot fade into another, nor a pitch into "unvoiced"."""
    return chunking._replace(trim=chunking.overlap / 2)


def _tracks(parts: Iterable[Samples], analyser: Analyser, chunking: Chunking) -> Iterator[Block]:
    pairs = (analyser.pitch(torch.tensor(x)[None]).view(-1, 2).numpy() for x in parts)
    return map(np.ravel, chunks.join(pairs, _spliced(chunking), analyser.rates.frames))


def tracked(blocks: Iterable[Samples]) -> Iterator[Block]:
    """Hz every 10 ms, from audio at 16 kHz."""
    analyser = Analyser(Rates())
    parts = map(within_scale, chunks.split(blocks, CHUNKS, analyser.rates.input))
    return _tracks(parts, analyser, CHUNKS)


class Encoding:
    """Features travel as rows that end in 1 / loudness, so that both are cut and faded together.

    Features describe audio times that factor. Fading the loudness itself would lend a loud
    chunk's gain to its quiet neighbour's noise.
    """

    def __init__(
        self, analyser: Analyser, runtime: Runtime, chunking: Chunking, *, discrete: bool = False
    ) -> None:
        self.analyser, self.rates = analyser, analyser.rates
        self.chunking, self.discrete = chunking, discrete
        self._network = Batcher(self._rows, lambda n: -(-n // self.rates.input_hop), runtime)

    def _rows(self, audio: Tensor, lengths: Tensor | None) -> Tensor:
        features = self.analyser.encode(audio, lengths)[0].float()
        factors = 1 / self.analyser.loudness(audio, lengths)
        return torch.cat([features, factors[:, None, None].expand(*features.shape[:2], 1)], -1)

    def __call__(self, blocks: Iterable[Samples], *, with_pitch: bool) -> Iterator[Frames]:
        """Cross-faded where chunks meet."""
        faded, rate = self.chunking, self.rates.frames
        parts: Iterator[Samples] = map(within_scale, chunks.split(blocks, faded, self.rates.input))
        tracks: Iterator[Block | None] = itertools.repeat(None)
        if with_pitch:
            parts, again = itertools.tee(parts)
            tracks = _tracks(again, self.analyser, faded)
        reach = max(0, faded.at(rate)[2] - 2)
        for rows in chunks.join(
            self._network.map(parts), _spliced(faded) if self.discrete else faded, rate
        ):
            # The gain stays low beside a far quieter chunk, whose noise the decoder smears.
            nearby = sliding_window_view(np.pad(rows[:, -1], reach), 2 * reach + 1).max(1)
            loudness = np.reciprocal(np.maximum(rows[:, -1], nearby / _MAX_STEP))
            values: Any = rows[:, :-1].astype(np.int64) if self.discrete else rows[:, :-1]
            yield Frames(values, loudness, next(tracks))


class Streams:
    def __init__(self, module: VocoderModule, runtime: Runtime) -> None:
        self.module = runtime.prepared(module)
        self.rates = rates = module.rates
        self.rebuilder = Batcher(self.module, rates.output_samples, runtime)
        self.with_pitch = Batcher(self._with_pitch, rates.output_samples, runtime)
        self.as_published = Batcher(self.module.as_published, rates.output_samples, runtime)
        self._chunking, discrete = module.config.chunks, bool(module.config.units)
        self.encode = Encoding(self.module, runtime, self._chunking, discrete=discrete)
        self._decoders = {
            key: Batcher(
                partial(self._audio, key[0], key[1]), lambda n: n * rates.output_hop, runtime
            )
            for key in itertools.product((False, True), repeat=2)
        }

    def _with_pitch(self, audio: Tensor, lengths: Tensor | None) -> Tensor:
        return self.module.forward(audio, lengths, pitch=self.module.pitch(audio, lengths))

    def _audio(self, whole: bool, pitched: bool, rows: Tensor, frames: Tensor | None) -> Tensor:
        width = self.module.width
        pitch = rows[..., width:-1].flatten(1) if pitched else None
        audio = self.module.render(rows[..., :width], frames, pitch)
        return self.module.at_loudness(audio, 1 / rows[..., -1], frames, whole=whole)

    def reconstruct(
        self, blocks: Iterable[Samples], network: Batcher, chunking: Chunking
    ) -> Iterator[Samples]:
        """Cross-fades waveforms, which measures better than decoding cross-faded features."""
        parts = map(within_scale, chunks.split(blocks, chunking, self.rates.input))
        return chunks.join(network.map(parts), chunking, self.rates.output)

    def decode(self, parts: Iterable[Frames], *, whole: bool, pitched: bool) -> Iterator[Samples]:
        """`whole` features are uncut, so they still form the chunks whose loudness they carry."""
        rows = chunks.split(map(_packed, parts), self._chunking, self.rates.frames)
        made = self._decoders[whole, pitched].map(rows)
        return chunks.join(made, self._chunking, self.rates.output)


def _packed(part: Frames) -> Block:
    pairs = [] if part.pitch is None else [checked_pitch(part.pitch).reshape(-1, 2)]
    factors = 1 / np.maximum(part.loudness[:, None], SILENCE)
    rows = np.concatenate([part.values, *pairs, factors], 1, dtype=np.float32)
    if not np.isfinite(rows).all():
        raise InputError("Some feature values are NaN or infinite.")
    return rows
