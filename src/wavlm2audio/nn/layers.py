"""Linear and convolution layers on (batch, time, channels), with a fast path for the CPU.

Weights stay in float32 and in torch's usual layout. Autocast chooses the working precision.
"""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.nn import shortcuts

_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_ONEDNN_DTYPES: list[torch.dtype] = []
if torch.backends.mkldnn.is_available():
    _ONEDNN_DTYPES.append(torch.float32)
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        _ONEDNN_DTYPES.append(torch.bfloat16)


def working_dtype(x: Tensor) -> torch.dtype:
    """The dtype that matrix products on `x` run in."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def uses_onednn(x: Tensor) -> bool:
    """Whether to call oneDNN directly, which fuses the activation and packs weights once.

    It has no gradients and no ONNX form.
    """
    return (
        x.is_cpu
        and not torch.is_grad_enabled()
        and not torch.compiler.is_compiling()
        and working_dtype(x) in _ONEDNN_DTYPES
    )


def _multiplies_with_onednn(x: Tensor) -> bool:
    """On AMD in float32, it is 2.4 times torch's default with AVX-512, and slower without."""
    return uses_onednn(x) and (_AVX512 or working_dtype(x) != torch.float32)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Tensor:
    if _multiplies_with_onednn(x):
        dtype = working_dtype(x)
        x, weight = x.to(dtype), weight if weight.is_mkldnn else weight.to(dtype)
        fused: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, *_activation(gelu))
        return fused
    y = functional.linear(x, weight, bias)
    return _gelu(y) if gelu else y


def _gelu(y: Tensor) -> Tensor:
    """In place where it may be: a second buffer costs as much as the function."""
    return torch.ops.aten.gelu_(y) if uses_onednn(y) else functional.gelu(y)  # type: ignore[no-any-return]


def _activation(gelu: bool) -> tuple[str, list[float], str]:
    return ("gelu", [], "none") if gelu else ("none", [], "")


def _spare(length: int) -> int:
    """Rows to add so that lengths fall in a few buckets: oneDNN compiles code for each new one.

    Whole chunks and tiles have lengths that recur anyway.
    """
    recurring = length % 100 < 8
    return 0 if recurring else -length % max(16, 1 << max(0, length.bit_length() - 4))


class _PackedWeights:
    """A layer's weights in the form that a fast path takes, made again whenever they change."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[object, Tensor, Tensor | None]] = {}

    def clear(self) -> None:
        self._entries.clear()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # Packed tensors cannot be copied; a copy packs its own.

    def get(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        pack: Callable[[Tensor], Tensor],
        form: str = "onednn",
    ) -> tuple[Tensor, Tensor | None]:
        # A weight that a parametrisation computes is new on each call, so nothing identifies it.
        stored = isinstance(weight, nn.Parameter) and not weight.is_inference()
        key = (dtype, weight.data_ptr(), weight._version) if stored else object()
        entry = self._entries.get(form)
        if entry is None or entry[0] != key:
            entry = key, pack(weight.to(dtype)), None if bias is None else bias.to(dtype)
            self._entries[form] = entry
        return entry[1], entry[2]


class _Packing(nn.Module):
    _packed: _PackedWeights

    def train(self, mode: bool = True) -> Self:
        if mode:  # Fused optimisers change weights without leaving a trace on them.
            self._packed.clear()
        return super().train(mode)


class Linear(_Packing, nn.Linear):
    def __init__(self, inputs: int, outputs: int, *, gelu: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.gelu = gelu
        self._packed = _PackedWeights()

    def forward(self, x: Tensor) -> Tensor:
        if self.training or not _multiplies_with_onednn(x):
            y = super().forward(x)
            return _gelu(y) if self.gelu else y
        dtype = working_dtype(x)
        weight, bias = self._packed.get(
            self.weight, self.bias, dtype, lambda w: torch.ops.mkldnn._reorder_linear_weight(w, 256)
        )
        length, x = x.shape[-2], x.to(dtype)
        if spare := _spare(length):
            x = functional.pad(x, (0, 0, 0, spare))
        return linear(x, weight, bias, gelu=self.gelu)[..., :length, :]


class Conv(_Packing, nn.Conv1d):
    """A 1-D convolution. `same` pads so that an odd kernel keeps the length."""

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
        padding = dilation * (kernel // 2) if same else 0
        super().__init__(inputs, outputs, kernel, stride, padding, dilation, groups, bias)
        self.gelu = gelu
        self.edge = padding
        self._packed = _PackedWeights()

    def forward(self, x: Tensor) -> Tensor:
        stride, dilation = [1, self.stride[0]], [1, self.dilation[0]]
        if self.training or not uses_onednn(x):
            weight, padding = self.weight.unsqueeze(2), [0, self.edge]
            y = functional.conv2d(
                as_image(x), weight, self.bias, stride, padding, dilation, self.groups
            )
            return as_sequence(functional.gelu(y) if self.gelu else y)
        if working_dtype(x) == torch.float32 and (short := self._shortcut(x)) is not None:
            short = short if self.bias is None else short.add_(self.bias)
            return _gelu(short) if self.gelu else short
        reach = dilation[1] * (self.kernel_size[0] - 1)
        length = (x.shape[1] + 2 * self.edge - reach - 1) // stride[1] + 1
        # oneDNN compiles a kernel for each position at an edge, which is slow for wide ones.
        own = self.edge if self.edge > 32 else 0
        dtype, spare = working_dtype(x), _spare(x.shape[1])
        x = x.to(dtype)
        image = as_image(functional.pad(x, (0, 0, own, own + spare)) if own or spare else x)
        geometry = [0, self.edge - own], stride, dilation, self.groups

        def pack(weight: Tensor) -> Tensor:
            weight = weight.unsqueeze(2).contiguous(memory_format=torch.channels_last)
            return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, image.shape)  # type: ignore[no-any-return]

        weight, bias = self._packed.get(self.weight, self.bias, dtype, pack)
        y = torch.ops.mkldnn._convolution_pointwise(
            image, weight, bias, *geometry, *_activation(self.gelu)
        )
        return as_sequence(y)[:, :length]

    def _shortcut(self, x: Tensor) -> Tensor | None:
        """In bfloat16 these would lose precision, and products are cheap there anyway."""

        def weights(transform: Callable[[Tensor], Tensor]) -> Tensor:
            return self._packed.get(self.weight, None, torch.float32, transform, "shortcut")[0]

        inputs, kernel = self.in_channels // self.groups, self.kernel_size[0]
        if inputs > 32 and kernel >= 64 and self.stride == self.dilation == (1,):
            padded = functional.pad(x.float(), (0, 0, self.edge, self.edge))
            return shortcuts.long(padded, weights(lambda w: shortcuts.long_weights(w, self.groups)))
        geometry = (kernel, *self.stride, *self.dilation, self.edge, self.groups)
        if len(x) > 1 or x.shape[1] <= 32:
            return None
        if geometry == (3, 2, 1, 0, 1):
            rows = x[0].float().contiguous()
            return shortcuts.halving(rows, weights(shortcuts.halving_weights))[None]
        if geometry == (3, 1, 1, 1, 1) and inputs >= 512:
            rows = functional.pad(x[0].float(), (0, 0, 1, 1)).contiguous()
            return shortcuts.short(rows, weights(shortcuts.short_weights), 3)[None]
        return None


def as_image(x: Tensor) -> Tensor:
    """Only 2-D convolutions have channels-last kernels, which need no copy of the input."""
    return x.contiguous().unsqueeze(1).permute(0, 3, 1, 2)


def as_sequence(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(1)
