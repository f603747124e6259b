"""The residual block of the fast networks."""

from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.nn.layers import Conv, Linear, working_dtype


class Block(nn.Module):
    """ConvNeXt's block, with a gate: the features carry the waveform times an unknown gain."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.context = Conv(width, width, 5, groups=width)
        self.norm = nn.LayerNorm(width)
        self.gate, self.value = Linear(width, 2 * width), Linear(width, 2 * width)
        self.contract = small(Linear(2 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(x + self.context(x))
        y = y.to(working_dtype(y))
        output: Tensor = x + self.contract(functional.silu(self.gate(y)) * self.value(y))
        return output


def small(layer: Linear) -> Linear:
    layer.weight.data *= 0.3
    return layer


def stack(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(Block(width) for _ in range(count)))
