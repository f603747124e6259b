"""HiFi-GAN's generator (Kong, Kim and Bae, 2020), which the published system ends in."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from wavlm2audio.dsp.padding import masked, stretched, widened
from wavlm2audio.generators.base import Generator
from wavlm2audio.nn.layers import Conv, as_image

SLOPE = 0.1


class Upsample(nn.ConvTranspose1d):
    """A transposed convolution on (batch, time, channels)."""

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        (rate,), (kernel,) = self.stride, self.kernel_size
        arguments = self.weight.unsqueeze(2), self.bias, (1, rate), (0, (kernel - rate) // 2)
        return as_image(x, lambda image: functional.conv_transpose2d(image, *arguments))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(Conv(channels, channels, kernel, dilation=d) for d in dilations)
        self.convs2 = nn.ModuleList(Conv(channels, channels, kernel) for _ in dilations)

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        for dilated, plain in zip(self.convs1, self.convs2, strict=True):
            y = dilated(functional.leaky_relu(x, SLOPE), lengths)
            x = plain(functional.leaky_relu_(y, SLOPE), lengths).add_(x)
        return x


class HifiGan(Generator):
    def __init__(
        self,
        inputs: int,
        hop: int,
        sample_rate: int,
        *,
        channels: int,
        rates: Sequence[int],
        kernels: Sequence[int],
        block_kernels: Sequence[int],
        block_dilations: Sequence[int],
        last_slope: float,
    ) -> None:
        super().__init__()
        self.last_slope, self.branches = last_slope, len(block_kernels)
        self.growth = [(r, (k - r) % 2) for r, k in zip(rates, kernels, strict=True)]
        self.conv_pre = Conv(inputs, channels, 7)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        for rate, kernel in zip(rates, kernels, strict=True):
            self.ups.append(Upsample(channels, channels // 2, kernel, rate))
            channels //= 2
            self.resblocks.extend(
                ResidualBlock(channels, k, block_dilations) for k in block_kernels
            )
        self.conv_post = Conv(channels, 1, 7)

    def forward(
        self, features: Tensor, frames: Tensor | None = None, pitch: Tensor | None = None
    ) -> Tensor:
        x, lengths = self.conv_pre(features, frames), frames
        for stage, upsample in enumerate(self.ups):
            x = upsample(masked(functional.leaky_relu(x, SLOPE), lengths))
            lengths, first = stretched(lengths, *self.growth[stage]), stage * self.branches
            total = self.resblocks[first](x, lengths)
            for branch in range(1, self.branches):
                total = total + self.resblocks[first + branch](x, lengths)
            x = total / self.branches
        x = self.conv_post(functional.leaky_relu(x, self.last_slope), lengths)
        return torch.tanh(widened(x))[..., 0]

    def parametrise(self) -> None:
        for layer in list(self.modules()):
            if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
                weight_norm(layer)
