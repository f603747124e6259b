"""Tunes a loaded model for the processor. Every private call of torch's is in this file.

Tuned layers call oneDNN directly, which packs weights once and fuses the activation. They have
no gradients and no ONNX form.
"""

import copy
import itertools
from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.encoders.wav2vec import FrontEnd, span
from wavlm2audio.generators.spectral import SpectralGenerator
from wavlm2audio.inference import fast_convolution
from wavlm2audio.nn.layers import Conv, Linear, as_image, full_precision, working_dtype

Module = TypeVar("Module", bound=nn.Module)

_ONEDNN = torch.backends.mkldnn.is_available()
_ONEDNN_DTYPES = [torch.float32] if _ONEDNN else []
if _ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported():
    _ONEDNN_DTYPES.append(torch.bfloat16)
# On AMD in float32, oneDNN's product is 2.4 times torch's default with AVX-512, and slower without.
_PRODUCT_DTYPES = _ONEDNN_DTYPES[torch.backends.cpu.get_cpu_capability() != "AVX512" :]
_FBGEMM = torch.backends.quantized.engine in ("x86", "fbgemm")

_TILED_CONVS = 4  # Later convolutions are short enough to fit in the cache whole.
_TILE_ROWS, _LEAST_ROWS = 400, 50  # The first is a second at the last tiled convolution.


def has_fast_bfloat16() -> bool:
    """Without instructions of its own, bfloat16 is slower than float32."""
    return torch.bfloat16 in _ONEDNN_DTYPES and torch.cpu._is_avx512_bf16_supported()


def snapshot(module: Module) -> Module:
    """A frozen twin on the same memory, which stays where it is if `module` is moved or cast."""
    twins: dict[int, Tensor] = {id(b): b.detach() for b in module.buffers()}
    twins |= {id(w): nn.Parameter(w.detach(), requires_grad=False) for w in module.parameters()}
    return copy.deepcopy(module, twins).eval()


def tune(module: Module, *, live: bool = False) -> Module:
    """A faster twin, for inference with the weights as they are now.

    A `live` one is given the same few frames each time, so reading its weights is all the cost.
    """
    twin = snapshot(module)
    for layer in twin.modules():
        if type(layer) is Conv and layer.weight.is_cuda:
            layer.__class__ = _GpuConv
        elif type(layer) in _TUNED and next(layer.parameters()).is_cpu:
            layer.__class__ = _TUNED[type(layer)]
            if isinstance(layer, _Packing):
                layer.live = live
            if isinstance(layer, _Spectral):
                layer.entry.weight.data = (
                    layer.entry.weight.double() @ layer.whitener.double()
                ).float()
    return twin


def signature(module: nn.Module) -> list[float]:
    """Changes with any weight. torch's own counters miss `.data` and the fused optimisers."""
    flat = [t.detach().flatten() for t in itertools.chain(module.parameters(), module.buffers())]
    probe = torch.arange(1 << 16, device=flat[0].device).float().square().cos()
    parts = (part for tensor in flat for part in torch.split(tensor, len(probe)))
    with full_precision(probe):
        return torch.stack([part.float() @ probe[: len(part)] for part in parts]).tolist()


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> Tensor:
    """As a linear layer, in the dtype of its arguments, with no gradient."""
    if x.is_cpu and x.dtype in _PRODUCT_DTYPES:
        fused: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, *_activation(gelu))
        return fused
    with full_precision(x):
        return _activated(functional.linear(x, weight, bias), gelu)


def _activated(y: Tensor, gelu: bool) -> Tensor:
    """In place: a second buffer costs as much as the function."""
    return torch.ops.aten.gelu_(y) if gelu else y  # type: ignore[no-any-return]


def _activation(gelu: bool) -> tuple[str, list[float], str]:
    return ("gelu", [], "none") if gelu else ("none", [], "")


def _spare(length: int, buckets: int) -> int:
    """Rows to add so that lengths fall in a few `buckets` an octave.

    oneDNN compiles and keeps code for each new length. Those of whole chunks recur anyway.
    """
    step = max(16, (1 << length.bit_length()) // (2 * buckets))
    return 0 if length % 500 == 0 else -length % step


class _Packing(nn.Module):
    weight: Tensor
    bias: Tensor | None
    live = False

    @cached_property
    def _forms(self) -> dict[object, tuple[Tensor, Tensor | None]]:
        return {}

    def packed(
        self, form: str, dtype: torch.dtype, pack: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        if (form, dtype) not in self._forms:
            bias = None if self.bias is None else self.bias.to(dtype)
            self._forms[form, dtype] = pack(self.weight.to(dtype)), bias
        return self._forms[form, dtype]


class _Linear(Linear, _Packing):  # type: ignore[misc]
    @cached_property
    def _halved(self) -> object:
        """Weights kept in float16 take half as long to read. The products stay in float32."""
        return torch.ops.quantized.linear_prepack_fp16(self.weight, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        dtype = working_dtype(self.weight)
        if self.live and dtype == torch.float32 and _FBGEMM:
            return _activated(torch.ops.quantized.linear_dynamic_fp16(x, self._halved), self.gelu)
        if dtype not in (_ONEDNN_DTYPES if self.live else _PRODUCT_DTYPES):
            return _activated(functional.linear(x, self.weight, self.bias), self.gelu)
        weight, bias = self.packed(
            "onednn", dtype, lambda weight: torch.ops.mkldnn._reorder_linear_weight(weight, 256)
        )
        length, x = x.shape[-2], x.to(dtype)
        # Each length costs 0.6 MB here, and 0.1 in a convolution.
        if not self.live and (spare := _spare(length, 4)):
            x = functional.pad(x, (0, 0, 0, spare))
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, *_activation(self.gelu))
        return y[..., :length, :]


class _FourierConv(Conv, _Packing):  # type: ignore[misc]
    @property
    def is_long(self) -> bool:
        wide = self.in_channels // self.groups > 32 and self.kernel_size[0] >= 64
        return wide and self.stride == self.dilation == (1,)

    def transformed(self, transform: Callable[[Tensor], Tensor]) -> Tensor:
        return self.packed("transformed", torch.float32, transform)[0]

    def by_fourier(self, x: Tensor) -> Tensor:
        spectra = self.transformed(partial(fast_convolution.long_weights, groups=self.groups))
        return fast_convolution.long(functional.pad(x, (0, 0, self.edge, self.edge)), spectra)

    def finished(self, y: Tensor) -> Tensor:
        return _activated(y if self.bias is None else y.add_(self.bias), self.gelu)


class _GpuConv(_FourierConv):
    """cuDNN plans anew for each length, and is very slow on the positional convolution."""

    def convolve(self, x: Tensor) -> Tensor:
        if self.is_long:
            with full_precision(x):
                return self.finished(self.by_fourier(x.float()))
        if self.in_channels < 512 or self.groups > 1 or self.dilation != (1,):
            return super().convolve(x)
        dtype = working_dtype(self.weight)
        weight, bias = self.packed("rows", dtype, lambda weight: weight.mT.flatten(1))
        x = functional.pad(x.to(dtype), (0, 0, self.edge, self.edge)) if self.edge else x.to(dtype)
        windows = x.unfold(1, self.kernel_size[0], self.stride[0]).mT.flatten(2).contiguous()
        return _activated(functional.linear(windows, weight, bias), self.gelu)


class _Conv(_FourierConv):
    def convolve(self, x: Tensor) -> Tensor:
        dtype = working_dtype(self.weight)
        depthwise = self.in_channels == self.groups == self.out_channels
        if self.live and depthwise and (self.edge, *self.dilation) == (0, 1):
            windows = x.unfold(1, self.kernel_size[0], self.stride[0])  # Less than oneDNN's set-up.
            return self.finished((windows * self.weight[:, 0]).sum(-1))
        bound_by_products = dtype == torch.float32 and not self.live
        if bound_by_products and (y := self._with_fewer_products(x)) is not None:
            return self.finished(y)
        if dtype not in _ONEDNN_DTYPES:
            return super().convolve(x)
        (kernel,), (stride,), (dilation,) = self.kernel_size, self.stride, self.dilation
        length = (x.shape[1] + 2 * self.edge - dilation * (kernel - 1) - 1) // stride + 1
        # oneDNN compiles a kernel for each position at an edge, which is slow for wide ones.
        own, x = self.edge if self.edge > 32 else 0, x.to(dtype)
        in_a_tile = stride > 1 and length % _LEAST_ROWS < 4
        spare = 0 if in_a_tile or self.live else _spare(x.shape[1], 8)
        geometry = [0, self.edge - own], [1, stride], [1, dilation], self.groups

        def fused(image: Tensor) -> Tensor:
            def pack(weight: Tensor) -> Tensor:
                weight = weight.unsqueeze(2).contiguous(memory_format=torch.channels_last)
                return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, image.shape)  # type: ignore[no-any-return]

            arguments = *self.packed("onednn", dtype, pack), *geometry, *_activation(self.gelu)
            return torch.ops.mkldnn._convolution_pointwise(image, *arguments)  # type: ignore[no-any-return]

        padded = functional.pad(x, (0, 0, own, own + spare)) if own or spare else x
        return as_image(padded, fused)[:, :length]

    def _with_fewer_products(self, x: Tensor) -> Tensor | None:
        """In bfloat16 these would lose precision, and products are cheap there anyway."""
        if self.is_long:
            return self.by_fourier(x.float())
        inputs, kernel, weights = self.in_channels, self.kernel_size[0], self.transformed
        geometry = (kernel, *self.stride, *self.dilation, self.edge, self.groups)
        if len(x) > 1 or x.shape[1] <= 32:
            return None
        if geometry == (3, 2, 1, 0, 1):
            rows = x[0].contiguous()
            return fast_convolution.halving(rows, weights(fast_convolution.halving_weights))[None]
        if geometry == (3, 1, 1, 1, 1) and inputs >= 512:
            rows = functional.pad(x[0], (0, 0, 1, 1)).contiguous()
            return fast_convolution.short(rows, weights(fast_convolution.short_weights), 3)[None]
        return None


class _FrontEnd(FrontEnd):
    """Runs the early convolutions in tiles that stay in the processor's cache."""

    def forward(self, audio: Tensor, lengths: Tensor | None) -> Tensor:
        tiled = min(_TILED_CONVS, len(self.convs))
        hop, window = span(self.kernels[:tiled], self.strides[:tiled])
        step = _TILE_ROWS * hop

        def early(clip: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            rows = (len(clip) - window) // hop + 1
            # Each new size of tile would cost oneDNN megabytes, so the last one is rounded up.
            padded = rows + -rows % _LEAST_ROWS
            clip = functional.pad(clip, (0, (padded - 1) * hop + window - len(clip)))
            tiles = (
                clip[None, at : at + step + window - hop] for at in range(0, padded * hop, step)
            )
            made = [self.later(self.first(tile, weight, bias), 1, tiled) for tile in tiles]
            return torch.cat(made, 1)[:, :rows]

        clips = list(map(early, audio, *self.first_filters(audio, lengths)))
        return self.later(clips[0] if len(clips) == 1 else torch.cat(clips), tiled, len(self.convs))

    def first(self, audio: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        x = product(self.patches(audio).contiguous(), weight, bias, gelu=self.grouped)
        return x if self.grouped else _activated(self.norms[0](x), True)


class _Spectral(SpectralGenerator):
    """`tune` folds its whitener into the next layer."""

    def whitened(self, centred: Tensor) -> Tensor:
        return centred


_TUNED: dict[type, type] = {
    Linear: _Linear,
    Conv: _Conv,
    FrontEnd: _FrontEnd,
    SpectralGenerator: _Spectral,
}
