"""The residual block of the fast networks."""

from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp.padding import widened
from wavlm2audio.nn.layers import Conv, Linear, Norm, working_dtype

SMALL = 0.3  # The initial gain of a layer that ends a residual branch or a network.


class Block(nn.Module):
    """ConvNeXt's block, with a gate: the features carry the waveform times an unknown gain."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.context = Conv(width, width, 5, groups=width)
        self.norm = Norm(width)
        self.gate, self.value = Linear(width, 2 * width), Linear(width, 2 * width)
        self.contract = Linear(2 * width, width, gain=SMALL)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        y = self.norm(x + self.context(x, lengths)).to(working_dtype(self.norm.weight))
        output: Tensor = x + self.contract(functional.silu(self.gate(y)) * self.value(y))
        return output


class Stack(nn.ModuleList):
    def __init__(self, width: int, count: int) -> None:
        super().__init__(Block(width) for _ in range(count))

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        x = widened(x)
        for block in self:
            x = block(x, lengths)
        return x
