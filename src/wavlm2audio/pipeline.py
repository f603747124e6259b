"""Runs the networks over streams of any length, one chunk at a time."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from wavlm2audio import chunks, loudness
from wavlm2audio.audio import RATE, Samples
from wavlm2audio.chunks import Block
from wavlm2audio.config import CHUNK_FRAMES, OVERLAP_FRAMES
from wavlm2audio.errors import InputError
from wavlm2audio.nn.encoder import HOP, WINDOW
from wavlm2audio.runtime import Runtime

Network = Callable[[Tensor], Tensor]

# A short last chunk would be normalised by itself, and a pause there raised to speech level.
_SHORTEST = CHUNK_FRAMES // 2
_TRIM = OVERLAP_FRAMES * 3 // 8
# Enough for a decoder's own error, and too little to undo an edit of the features.
_MAX_CORRECTION = 1.6
_MAX_STEP = 8


class Counted:
    """Passes blocks through, and counts their samples."""

    def __init__(self, blocks: Iterable[Samples]) -> None:
        self.blocks, self.samples = blocks, 0

    def __iter__(self) -> Iterator[Samples]:
        for block in self.blocks:
            self.samples += len(block)
            yield block


def split_audio(blocks: Iterable[Samples]) -> Iterator[Samples]:
    return chunks.split(blocks, CHUNK_FRAMES * HOP, OVERLAP_FRAMES * HOP, shortest=_SHORTEST * HOP)


def encoder_input(chunk: Samples) -> tuple[Samples, float]:
    """A chunk as the encoder takes it, in whole frames, and its loudness."""
    prepared, level = loudness.for_encoder(chunk)
    return np.pad(prepared, (0, -len(chunk) % HOP)), level


def pack(values: Block, levels: Block | float) -> Block:
    """Rows of features and then 1 / loudness, so that both are cut and faded together.

    Features describe audio times that factor. Fading the loudness itself would lend a loud
    chunk's gain to its quiet neighbour's noise.
    """
    rows = np.empty((len(values), values.shape[1] + 1), np.float32)
    rows[:, :-1], rows[:, -1] = values, 1 / np.maximum(levels, loudness.SILENCE)
    if not np.isfinite(rows).all():
        raise InputError("Some feature values are NaN or infinite.")
    return rows


def unpack(rows: Block) -> tuple[Block, Block]:
    return rows[..., :-1], np.reciprocal(rows[..., -1])


def _encode_batch(batch: Block, network: Network, runtime: Runtime) -> Block:
    inputs, levels = zip(*map(encoder_input, batch), strict=True)
    return np.stack(list(map(pack, runtime.run(network, np.stack(inputs)), levels)))


def _decode_batch(batch: Block, network: Network, runtime: Runtime, *, uncut: bool) -> Block:
    def with_loudness(audio: Samples, levels: Block) -> Samples:
        centres = (np.arange(len(levels)) + 0.5) * HOP
        gain = np.interp(np.arange(len(audio)), centres, levels / loudness.REFERENCE)
        audio = audio * gain.astype(np.float32)
        if uncut:
            missing = levels[len(levels) // 2] / max(loudness.rms(audio), loudness.SILENCE)
            audio *= np.clip(missing, 1 / _MAX_CORRECTION, _MAX_CORRECTION)
        return loudness.limit(audio)

    values, levels = unpack(batch)
    return np.stack(list(map(with_loudness, runtime.run(network, values), levels)))


def join_audio(parts: Iterable[Samples]) -> Iterator[Samples]:
    return chunks.join(parts, OVERLAP_FRAMES * HOP, trim=_TRIM * HOP)


def reconstruct(
    blocks: Iterable[Samples], encoder: Network, decoder: Network, runtime: Runtime
) -> Iterator[Samples]:
    """Cross-fades waveforms, which measures better than decoding cross-faded features."""

    def rebuild(batch: Block) -> Block:
        rows = _encode_batch(batch, encoder, runtime)
        return _decode_batch(rows, decoder, runtime, uncut=True)[:, : batch.shape[1]]

    return join_audio(runtime.map(rebuild, split_audio(blocks)))


def encode(blocks: Iterable[Samples], network: Network, runtime: Runtime) -> Iterator[Block]:
    """Audio to packed rows, cross-faded where chunks meet."""
    parts = runtime.map(lambda batch: _encode_batch(batch, network, runtime), split_audio(blocks))
    return map(_held_down, chunks.join(parts, OVERLAP_FRAMES, trim=_TRIM))


def _held_down(rows: Block) -> Block:
    """Keeps the gain low beside a far quieter chunk, whose noise the decoder smears sideways."""
    reach = _TRIM - 2
    nearby = sliding_window_view(np.pad(rows[:, -1], reach), 2 * reach + 1).max(1)
    rows[:, -1] = np.maximum(rows[:, -1], nearby / _MAX_STEP)
    return rows


def decode(
    rows: Iterable[Block], network: Network, runtime: Runtime, *, uncut: bool
) -> Iterator[Samples]:
    """Packed rows to audio. `uncut` rows still form the chunks whose loudness they carry."""
    parts = chunks.split(rows, CHUNK_FRAMES, OVERLAP_FRAMES, shortest=_SHORTEST)
    return join_audio(runtime.map(lambda b: _decode_batch(b, network, runtime, uncut=uncut), parts))


def cut(blocks: Iterable[Samples], length: int) -> Iterator[Samples]:
    """Drops the last frame's padding."""
    for block in blocks:
        yield block[: max(0, length)]
        length -= len(block)


def overlap_add(
    blocks: Iterable[Samples], rebuild: Callable[[Samples], Samples]
) -> Iterator[Samples]:
    """The published chunking: 10 s at a time, with waveforms cross-faded over a quarter."""
    size = 10 * RATE

    def padded(chunk: Samples) -> Samples:
        return rebuild(np.pad(chunk, (0, max(0, WINDOW - len(chunk)))))[: len(chunk)]

    return chunks.join(map(padded, chunks.split(blocks, size, size // 4)), size // 4)
