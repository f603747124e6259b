"""The residual block of the fast networks."""

from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp.padding import masked, widened
from wavlm2audio.nn.history import History
from wavlm2audio.nn.layers import Conv, Linear, Norm, working_dtype

SMALL = 0.3  # The initial gain of a layer that ends a residual branch or a network.
_REACH = 4


class Block(nn.Module):
    """ConvNeXt's block, with a gate: the features carry the waveform times an unknown gain.

    With `ahead`, it reads only that many later frames, and given a history answers that late.
    """

    def __init__(self, width: int, ahead: int | None = None) -> None:
        super().__init__()
        self.ahead = ahead
        self.context = Conv(width, width, _REACH + 1, groups=width, same=ahead is None)
        self.norm = Norm(width)
        self.gate, self.value = Linear(width, 2 * width), Linear(width, 2 * width)
        self.contract = Linear(2 * width, width, gain=SMALL)

    def forward(
        self, x: Tensor, lengths: Tensor | None = None, history: History | None = None
    ) -> Tensor:
        if self.ahead is None:
            context = self.context(x, lengths)
        else:
            behind = _REACH - self.ahead
            if history is None:
                joined = functional.pad(masked(x, lengths), (0, 0, behind, self.ahead))
            else:
                joined = history.extended(self, x, _REACH)
            x, context = joined[:, behind : behind + x.shape[1]], self.context(joined)
        y = self.norm(x + context).to(working_dtype(self.norm.weight))
        output: Tensor = x + self.contract(functional.silu(self.gate(y)) * self.value(y))
        return output


class Stack(nn.ModuleList):
    def __init__(self, width: int, count: int, ahead: int | None = None) -> None:
        """`ahead` is shared out between the blocks."""
        shares = (ahead and (ahead + index) // count for index in range(count))
        super().__init__(Block(width, share) for share in shares)

    def forward(
        self, x: Tensor, lengths: Tensor | None = None, history: History | None = None
    ) -> Tensor:
        x = widened(x)
        for block in self:
            x = block(x, lengths, history)
        return x
