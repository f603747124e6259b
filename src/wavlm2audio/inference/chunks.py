"""Cuts a stream into overlapping chunks, and joins chunks back into a stream.

Both work along the first axis, so they serve samples and frames alike.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from wavlm2audio.model.config import Chunking

Block = NDArray[np.float32]


def split(blocks: Iterable[Block], chunking: Chunking, rate: int) -> Iterator[Block]:
    size, overlap, _, shortest = chunking.at(rate)
    pending: list[Block] = []
    count = 0
    for block in blocks:
        pending.append(block)
        count += len(block)
        if count > size + shortest:
            rest = _joined(pending)
            while len(rest) > size + shortest:
                yield rest[:size]
                rest = rest[size - overlap :]
            pending, count = [rest], len(rest)
    if count:
        yield _joined(pending)


def _joined(blocks: list[Block]) -> Block:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def join(chunks: Iterable[Block], chunking: Chunking, rate: int) -> Iterator[Block]:
    """Undoes `split` with Hann cross-fades."""
    _, overlap, trim, _ = chunking.at(rate)
    length = overlap - 2 * trim
    rise = np.sin(np.pi / 2 * (np.arange(length) + 0.5) / max(length, 1)) ** 2
    fade = np.pad(rise, trim, constant_values=(0, 1)).astype(np.float32)
    held: Block | None = None
    for chunk in chunks:
        if held is None:
            held = chunk
            continue
        cut = len(held) - overlap
        yield held[:cut]
        weight = fade.reshape(-1, *[1] * (chunk.ndim - 1))
        blended = held[cut:] * (1 - weight) + chunk[:overlap] * weight
        held = np.concatenate([blended, chunk[overlap:]])
    if held is not None:
        yield held


def cut(blocks: Iterable[Block], length: int) -> Iterator[Block]:
    for block in blocks:
        yield block[: max(0, length)]
        length -= len(block)


class Counted:
    """Passes blocks through, and adds up their lengths."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks, self.length = blocks, 0

    def __iter__(self) -> Iterator[Block]:
        for block in self.blocks:
            self.length += len(block)
            yield block
