"""The published system's two adapters, between the features and HiFi-GAN."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.nn.layers import Conv, Linear, Norm


class DilatedAdapter(nn.ModuleList):
    """The paper's: blocks of convolution, LayerNorm and GELU, with a widening context."""

    def __init__(self, inputs: int, width: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()
        for index, dilation in enumerate(dilations):
            conv = Conv(width if index else inputs, width, kernel, dilation=dilation)
            self.append(nn.ModuleList([conv, Norm(width)]))

    def forward(self, x: Tensor, frames: Tensor | None = None) -> Tensor:
        for block in self:
            conv, norm = block.children()
            x = functional.gelu(norm(conv(x, frames)))
        return x


class ResidualAdapter(nn.Module):
    """The one in the authors' checkpoint: a projection, then residual convolutions."""

    def __init__(self, inputs: int, width: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.projection = Linear(inputs, width)
        self.blocks = nn.ModuleList(
            Conv(width, width, kernel, dilation=dilation, gelu=True) for dilation in dilations
        )

    def forward(self, features: Tensor, frames: Tensor | None = None) -> Tensor:
        x: Tensor = self.projection(features)
        for block in self.blocks:
            x = x + block(x, frames)
        return x
