"""Runs a module over streams of any length, one chunk at a time."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial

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
from wavlm2audio.model.config import CHUNKS, Chunking
from wavlm2audio.model.module import VocoderModule
from wavlm2audio.storage.feature_files import Frames, checked_pitch

_MAX_STEP = 8
_SPLICED = CHUNKS._replace(trim=CHUNKS.overlap / 2)  # A pitch cannot fade into "unvoiced".


class Streams:
    """Features travel as rows that end in 1 / loudness, so that both are cut and faded together.

    Features describe audio times that factor. Fading the loudness itself would lend a loud
    chunk's gain to its quiet neighbour's noise.
    """

    def __init__(self, module: VocoderModule, runtime: Runtime) -> None:
        self.module = runtime.prepared(module)
        self.rates = rates = module.rates
        self.rebuilder = Batcher(self.module, rates.output_samples, runtime)
        self.with_pitch = Batcher(self._with_pitch, rates.output_samples, runtime)
        self.as_published = Batcher(self.module.as_published, rates.output_samples, runtime)
        self._encoder = Batcher(self._rows, lambda n: -(-n // rates.input_hop), runtime)
        self._decoders = {
            key: Batcher(
                partial(self._audio, key[0], key[1]), lambda n: n * rates.output_hop, runtime
            )
            for key in itertools.product((False, True), repeat=2)
        }

    def _with_pitch(self, audio: Tensor, lengths: Tensor | None) -> Tensor:
        return self.module.forward(audio, lengths, pitch=self.module.pitch(audio, lengths))

    def _rows(self, audio: Tensor, lengths: Tensor | None) -> Tensor:
        features = self.module.encode(audio, lengths)[0]
        factors = 1 / self.module.loudness(audio, lengths)
        return torch.cat([features, factors[:, None, None].expand(*features.shape[:2], 1)], -1)

    def _audio(self, whole: bool, pitched: bool, rows: Tensor, frames: Tensor | None) -> Tensor:
        width = self.module.config.encoder.width
        pitch = rows[..., width:-1].flatten(1) if pitched else None
        audio = self.module.decode(rows[..., :width], frames, pitch=pitch)
        return self.module.at_loudness(audio, 1 / rows[..., -1], frames, whole=whole)

    def reconstruct(
        self, blocks: Iterable[Samples], network: Batcher, chunking: Chunking
    ) -> Iterator[Samples]:
        """Cross-fades waveforms, which measures better than decoding cross-faded features."""
        parts = map(within_scale, chunks.split(blocks, chunking, self.rates.input))
        return chunks.join(network.map(parts), chunking, self.rates.output)

    def encode(self, blocks: Iterable[Samples], *, with_pitch: bool) -> Iterator[Frames]:
        """Cross-faded where chunks meet."""
        parts: Iterator[Samples] = map(within_scale, chunks.split(blocks, CHUNKS, self.rates.input))
        tracks: Iterator[Block | None] = itertools.repeat(None)
        if with_pitch:
            parts, again = itertools.tee(parts)
            pairs = (self.module.pitch(torch.tensor(x)[None]).view(-1, 2).numpy() for x in again)
            tracks = map(np.ravel, chunks.join(pairs, _SPLICED, self.rates.frames))
        reach = max(0, CHUNKS.at(self.rates.frames)[2] - 2)
        for rows in chunks.join(self._encoder.map(parts), CHUNKS, self.rates.frames):
            # The gain stays low beside a far quieter chunk, whose noise the decoder smears.
            nearby = sliding_window_view(np.pad(rows[:, -1], reach), 2 * reach + 1).max(1)
            loudness = np.reciprocal(np.maximum(rows[:, -1], nearby / _MAX_STEP))
            yield Frames(rows[:, :-1], loudness, next(tracks))

    def decode(self, parts: Iterable[Frames], *, whole: bool, pitched: bool) -> Iterator[Samples]:
        """`whole` features are uncut, so they still form the chunks whose loudness they carry."""
        rows = chunks.split(map(_packed, parts), CHUNKS, self.rates.frames)
        return chunks.join(self._decoders[whole, pitched].map(rows), CHUNKS, self.rates.output)


def _packed(part: Frames) -> Block:
    pairs = [] if part.pitch is None else [checked_pitch(part.pitch).reshape(-1, 2)]
    factors = 1 / np.maximum(part.loudness[:, None], SILENCE)
    rows = np.concatenate([part.values, *pairs, factors], 1, dtype=np.float32)
    if not np.isfinite(rows).all():
        raise InputError("Some feature values are NaN or infinite.")
    return rows
