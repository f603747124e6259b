"""Linear, convolution and normalisation layers on (batch, time, channels).

Each casts its input as its weights or autocast ask, so that the networks can keep their residual
streams and spectra in float32.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp.padding import masked, widened


def working_dtype(weight: Tensor) -> torch.dtype:
    """The dtype that products with `weight` run in."""
    kind = weight.device.type
    mixed = not weight.is_meta and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if mixed else weight.dtype


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """Turns autocast off."""
    return nullcontext() if like.is_meta else torch.autocast(like.device.type, enabled=False)


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, *, gelu: bool = False, gain: float = 1) -> None:
        super().__init__(inputs, outputs)
        self.gelu = gelu
        self.weight.data *= gain

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x.to(working_dtype(self.weight)))
        return functional.gelu(y) if self.gelu else y


class Norm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        x = widened(x)
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        return functional.layer_norm(x, self.normalized_shape, weight, bias, self.eps)


class Conv(nn.Conv1d):
    """A 1-D convolution. `same` pads so that the length is kept."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        same: bool = True,
        gelu: bool = False,
    ) -> None:
        self.edge = dilation * (kernel // 2) if same else 0
        super().__init__(inputs, outputs, kernel, stride, self.edge, dilation, groups, bias)
        self.gelu = gelu

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        y = self.convolve(masked(x, lengths))
        return y[:, : x.shape[1]] if self.kernel_size[0] % 2 == 0 and self.edge else y

    def convolve(self, x: Tensor) -> Tensor:
        weight = self.weight.unsqueeze(2)
        geometry = (1, self.stride[0]), (0, self.edge), (1, self.dilation[0]), self.groups
        y = as_image(
            x.to(working_dtype(weight)),
            lambda image: functional.conv2d(image, weight, self.bias, *geometry),
        )
        return functional.gelu(y) if self.gelu else y


def as_image(x: Tensor, convolve: Callable[[Tensor], Tensor]) -> Tensor:
    """Only 2-D convolutions have channels-last kernels, which need no copy of the input."""
    return convolve(x.contiguous().unsqueeze(1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
