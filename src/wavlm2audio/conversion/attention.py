"""A network that says the source's content with the reference's own spectra.

It attends to the reference's frames by content and by pitch, so that the voice is copied, where
a regression from an embedding would pull towards an average one.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.conversion import space
from wavlm2audio.conversion.speaker import Reference
from wavlm2audio.dsp import pitch
from wavlm2audio.nn.blocks import SMALL, Stack
from wavlm2audio.nn.history import History
from wavlm2audio.nn.layers import Linear, Norm

AHEAD = 2  # Frames.
_HEADS = 4
_MOST_COPIED = 0.45  # More is nearer the voice, and less clear.
_FAR, _NEAR = 0.22, 0.5  # Cosines. Under the first, the reference lacks the phoneme.


def _by_head(x: Tensor) -> Tensor:
    return torch.unflatten(x, -1, (_HEADS, -1)).transpose(1, 2)


class Memory(NamedTuple):
    """A reference, and each layer's keys and values for it."""

    reference: Reference
    pairs: list[tuple[Tensor, Tensor]]

    def thinned(self, frames: int) -> "Memory":
        """Evenly, to no more than that."""
        old = self.reference
        kept = slice(None, None, -(-old.keys.shape[1] // frames))
        keys, mel = (x[:, kept].contiguous() for x in (old.keys, old.mel))
        pairs = [(k[:, :, kept].contiguous(), v[:, :, kept].contiguous()) for k, v in self.pairs]
        contour = torch.unflatten(old.contour, 1, (-1, 2))[:, kept].flatten(1, 2)
        return Memory(replace(old, keys=keys, mel=mel, contour=contour), pairs)


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.query = Norm(width), Linear(width, width)
        self.key, self.value = Linear(width, width), Linear(width + space.SIZE, width)
        self.out, self.block = Linear(width, width, gain=SMALL), Stack(width, 1, ahead=0)

    def forward(
        self, x: Tensor, pair: tuple[Tensor, Tensor], valid: Tensor | None, history: History | None
    ) -> Tensor:
        mask = None if valid is None else valid[:, None, None]
        found = functional.scaled_dot_product_attention(
            _by_head(self.query(self.norm(x))), *pair, mask
        )
        output: Tensor = self.block(x + self.out(found.transpose(1, 2).flatten(2)), None, history)
        return output


class ReferenceAttention(nn.Module):
    def __init__(self, content: int, *, width: int, blocks: int) -> None:
        super().__init__()
        self.content, self.tones = Linear(content, width), Linear(2 * pitch.EMBEDDING, width)
        self.spectra, self.remembered = Linear(space.SIZE, width), Stack(width, 1)
        self.memory_norm = Norm(width)
        self.given, self.early = Linear(2 * space.SIZE + 2, width), Stack(width, blocks, AHEAD)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(blocks))
        self.norm, self.exit = Norm(width), Linear(width, space.SIZE, gain=SMALL)

    def _embedded(self, keys: Tensor, contour: Tensor) -> Tensor:
        tones = self.tones(pitch.embedded(contour).reshape(*keys.shape[:2], -1))
        embedded: Tensor = self.content(keys * keys.shape[-1] ** 0.5).float() + tones
        return embedded

    def remember(self, reference: Reference) -> Memory:
        centred = reference.mel - reference.mean_mel
        x = self._embedded(reference.keys, reference.contour) + self.spectra(centred)
        x = self.memory_norm(self.remembered(x, reference.frames))
        values = torch.cat([x, centred], -1)
        layers: list[_Layer] = list(self.layers)  # type: ignore[arg-type]
        return Memory(reference, [(_by_head(y.key(x)), _by_head(y.value(values))) for y in layers])

    def forward(
        self,
        keys: Tensor,
        centred_mel: Tensor,
        contour: Tensor,
        memory: Memory,
        history: History | None = None,
        *,
        copying: bool = False,
    ) -> Tensor:
        """To (batch, frames, SIZE). Of the source's mel frames, it reads only their level.

        With a history, the result is AHEAD frames late. `copying` blends in the nearest frames
        where they are near, which training leaves out.
        """
        reference = memory.reference
        cosines = reference.cosines(keys)
        matched = reference.best(cosines).mel - reference.mean_mel
        levels = torch.unflatten(centred_mel, -1, (2, space.BANDS)).mean(-1)
        given = torch.cat([matched, reference.mean_mel.expand_as(matched), levels], -1)
        x = self.early(self._embedded(keys, contour) + self.given(given), None, history)
        for layer, pair in zip(self.layers, memory.pairs, strict=True):
            x = layer(x, pair, reference.valid, history)
        mel: Tensor = self.exit(self.norm(x)).float() + reference.mean_mel
        if not copying:
            return mel
        matches = reference.best(cosines, contour)
        share = _MOST_COPIED * ((matches.closeness - _FAR) / (_NEAR - _FAR)).clamp(0, 1)
        copied = torch.cat([matches.mel, share], -1)
        copied = copied if history is None else history.delayed(self, copied, AHEAD)
        return mel.lerp(copied[..., :-1], copied[..., -1:])
