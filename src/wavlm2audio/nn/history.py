"""The state of a stream: the last frames that each of its layers was given."""

import torch
from torch import Tensor


class History(dict[object, Tensor]):
    """On (batch, time, ...). Before the stream starts there are zeros."""

    def extended(self, owner: object, x: Tensor, frames: int, passing: int = 0) -> Tensor:
        """`x`, after the frames that came before it. Its last `passing` frames are not kept."""
        past = self[owner] if owner in self else x.new_zeros(len(x), frames, *x.shape[2:])
        joined = torch.cat([past, x], 1)
        self[owner] = joined.narrow(1, x.shape[1] - passing, frames)
        return joined

    def delayed(self, owner: object, x: Tensor, frames: int) -> Tensor:
        return self.extended(owner, x, frames)[:, : x.shape[1]]
