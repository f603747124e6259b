"""Cuts a stream into overlapping chunks, and joins chunks back into a stream.

Both work along the first axis, so they serve samples and frames alike.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Block = NDArray[np.float32]


def split(
    blocks: Iterable[Block], size: int, overlap: int, *, shortest: int = 0
) -> Iterator[Block]:
    """Chunks of `size` that share `overlap`. Up to `shortest` left over joins the last one."""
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


def join(chunks: Iterable[Block], overlap: int, *, trim: int = 0) -> Iterator[Block]:
    """Undoes `split` with Hann cross-fades, ignoring `trim` at each cut edge of a chunk."""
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
