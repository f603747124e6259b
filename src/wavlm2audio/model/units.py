"""Discrete units: the k-means codebook that makes them, and the embeddings that read them."""

import hashlib

import torch
from torch import Tensor, nn

from wavlm2audio.dsp.padding import has_values
from wavlm2audio.errors import InputError
from wavlm2audio.nn.layers import full_precision

EMBEDDING = 256
_SCALE = 0.2  # Small, so that a few hundred steps can move them far.
_ITERATIONS = 15


class Codebook(nn.Module):
    centroids: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centroids", torch.zeros(size, width))

    def forward(self, features: Tensor) -> Tensor:
        """(..., width) to (..., 1): the number of the nearest centroid."""
        with full_precision(features):
            nearness = features @ self.centroids.T - self.centroids.square().sum(1) / 2
        return nearness.argmax(-1, keepdim=True)

    @torch.no_grad()
    def fit(self, frames: Tensor) -> None:
        """Lloyd's algorithm. A centroid that loses all its frames starts again at another."""
        size, random = len(self.centroids), torch.Generator().manual_seed(0)
        if len(frames) < 2 * size:
            raise InputError(f"{len(frames)} frames of speech are too few to learn {size} units.")
        counts = frames.new_zeros(size, 1)
        for _ in range(_ITERATIONS):
            drawn = frames[torch.randperm(len(frames), generator=random)[:size]]
            self.centroids.copy_(torch.where(counts > 0, self.centroids, drawn))
            nearest = torch.cat([self(block)[:, 0] for block in frames.split(4096)])
            counts = nearest.bincount(minlength=size)[:, None]
            sums = torch.zeros_like(self.centroids).index_add_(0, nearest, frames)
            self.centroids.copy_(torch.where(counts > 0, sums / counts, drawn))
        self.centroids.copy_(self.centroids.half())  # As they may be saved.

    def fingerprint(self) -> str:
        return hashlib.sha256(self.centroids.cpu().half().numpy().tobytes()).hexdigest()[:16]


class Embeddings(nn.Module):
    """The sum of one embedding from each codebook, for each of the frames that lie side by side."""

    def __init__(self, size: int, codebooks: int) -> None:
        super().__init__()
        self.size, self.codebooks = size, codebooks
        # The later codebooks of a codec hold ever less.
        scales = _SCALE / torch.arange(1, codebooks + 1).repeat_interleave(size)[:, None]
        self.table = nn.Embedding.from_pretrained(
            scales * torch.randn(size * codebooks, EMBEDDING), freeze=False
        )

    @torch.no_grad()
    def start_from(self, centroids: Tensor) -> None:
        """Units that are near each other then start with like embeddings."""
        random = torch.Generator().manual_seed(0)
        mixing = torch.randn(centroids.shape[1], EMBEDDING, generator=random).to(centroids)
        projected = (centroids - centroids.mean(0)) @ mixing
        self.table.weight.copy_(projected * (_SCALE / projected.std()))

    def forward(self, units: Tensor, frames: Tensor | None = None) -> Tensor:
        if has_values(units) and not 0 <= int(units.min()) <= int(units.max()) < self.size:
            raise InputError(
                f"The model knows units 0 to {self.size - 1}, and these run from "
                f"{int(units.min())} to {int(units.max())}."
            )
        offsets = self.size * torch.arange(self.codebooks, device=units.device)
        rows = torch.unflatten(units.long(), -1, (-1, self.codebooks)) + offsets
        embedded: Tensor = self.table(rows).sum(-2).flatten(-2)
        return embedded
