"""The frozen forward pass of WavLM, wav2vec 2.0 and HuBERT, base and large.

It has no dropout, layer drop or masking, so training mode cannot change its output.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.nn.layers import Conv, Linear, linear, working_dtype

HOP = 320
WINDOW = 400
MARGIN = (WINDOW - HOP) // 2

_TILED_CONVS = 4  # Later convolutions are short enough to fit in the cache whole.
_TILE_ROWS = 800  # Two seconds at the last tiled convolution.


@dataclass(frozen=True)
class EncoderShape:
    """The fields of transformers' config.json that matter here, with its defaults."""

    model_type: Literal["wavlm", "wav2vec2", "hubert"] = "wavlm"
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    conv_dim: tuple[int, ...] = (512,) * 7
    conv_kernel: tuple[int, ...] = (10, 3, 3, 3, 3, 2, 2)
    conv_stride: tuple[int, ...] = (5, 2, 2, 2, 2, 2, 2)
    conv_bias: bool = False
    feat_extract_norm: Literal["group", "layer"] = "group"
    feat_extract_activation: Literal["gelu"] = "gelu"
    feat_proj_layer_norm: bool = True
    hidden_act: Literal["gelu"] = "gelu"
    do_stable_layer_norm: bool = False
    conv_pos_batch_norm: Literal[False] = False
    adapter_attn_dim: None = None
    layer_norm_eps: float = 1e-5
    num_conv_pos_embeddings: int = 128
    num_conv_pos_embedding_groups: int = 16
    num_buckets: int = 320
    max_bucket_distance: int = 800
    do_normalize: bool = False  # From preprocessor_config.json.


def _span(kernels: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The hop and the window, in samples, of a stack of convolutions."""
    hop, window = 1, 1
    for kernel, stride in zip(kernels, strides, strict=True):
        window += (kernel - 1) * hop
        hop *= stride
    return hop, window


class FrontEnd(nn.Module):
    """The convolutions: (batch, samples) to (batch, frames, channels)."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        kernels, strides = shape.conv_kernel, shape.conv_stride
        if _span(kernels, strides) != (HOP, WINDOW):
            raise ValueError(f"its frames are not {WINDOW} samples long and {HOP} apart")
        self.tile_hop, self.tile_window = _span(kernels[:_TILED_CONVS], strides[:_TILED_CONVS])
        self.grouped = shape.feat_extract_norm == "group"
        widths = (1, *shape.conv_dim)
        self.convs = nn.ModuleList(
            Conv(i, o, k, stride=s, bias=shape.conv_bias, same=False, gelu=self.grouped)
            for i, o, k, s in zip(widths, widths[1:], kernels, strides, strict=False)
        )
        self.norms = nn.ModuleList(
            nn.LayerNorm(width) for width in (widths[1:2] if self.grouped else widths[1:])
        )
        self.kernel, self.stride = kernels[0], strides[0]

    def forward(self, audio: Tensor) -> Tensor:
        weight, bias = self._first_filters(audio)
        if audio.is_cpu and not torch.compiler.is_compiling():
            x = torch.stack([self._tiled(*clip) for clip in zip(audio, weight, bias, strict=True)])
        else:
            x = self._early(audio, weight, bias)
        return self._convolve(x, _TILED_CONVS, len(self.convs))

    def _first_filters(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        """Each clip's first convolution, with the base models' GroupNorm folded in.

        The convolution is linear, so its output's moments follow from those of its input.
        """
        conv, norm = self.get_submodule("convs.0"), self.get_submodule("norms.0")
        weight = conv.get_parameter("weight")[:, 0]
        if not self.grouped:
            bias = weight.new_zeros(weight.shape[0]) if conv.bias is None else conv.bias
            assert isinstance(bias, Tensor)
            return weight.expand(audio.shape[0], -1, -1), bias.expand(audio.shape[0], -1)
        # High-pass filters cancel most of the covariance, which float32 would leave as error.
        exact = torch.float32 if audio.is_mps else torch.float64
        with torch.autocast(audio.device.type, enabled=False):
            patches, weight = self._patches(audio).to(exact), weight.to(exact)
            mean = patches.mean(1, keepdim=True)
            centred = patches - mean
            covariance = centred.mT @ centred / patches.shape[1]
            variance = ((weight @ covariance) * weight).sum(-1)
            gain = norm.get_parameter("weight") / (variance + 1e-5).sqrt()
            weight = weight * gain[..., None]
            return weight.float(), (norm.get_parameter("bias") - (weight * mean).sum(-1)).float()

    def _patches(self, audio: Tensor) -> Tensor:
        return audio.unfold(-1, self.kernel, self.stride)

    def _tiled(self, audio: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """The early convolutions of one clip, in tiles that stay in the processor's cache."""
        step = _TILE_ROWS * self.tile_hop
        size = step + self.tile_window - self.tile_hop
        starts = range(0, len(audio) - self.tile_window + 1, step)
        return torch.cat([self._early(audio[None, s : s + size], weight, bias)[0] for s in starts])

    def _early(self, audio: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        dtype = working_dtype(audio)
        # A waveform rounded to 16 bits of float gains noise that the normalisation amplifies.
        with torch.autocast(audio.device.type, enabled=False):
            patches = self._patches(audio).contiguous()
            if weight.ndim == 2:
                x = linear(patches, weight, bias, gelu=self.grouped)
            else:
                x = patches @ weight.mT + bias[:, None]
                x = functional.gelu(x) if self.grouped else x
        return self._convolve(self._normalise(x, 0).to(dtype), 1, _TILED_CONVS)

    def _convolve(self, x: Tensor, start: int, stop: int) -> Tensor:
        for index in range(start, stop):
            x = self._normalise(self.convs[index](x), index)
        return x

    def _normalise(self, x: Tensor, index: int) -> Tensor:
        return x if self.grouped else functional.gelu(self.norms[index](x.float()))


class TransformerLayer(nn.Module):
    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        width, self.heads = shape.hidden_size, shape.num_attention_heads
        self.norm_first = shape.do_stable_layer_norm
        self.qkv = Linear(width, 3 * width)
        self.out = Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, shape.layer_norm_eps)
        self.expand = Linear(width, shape.intermediate_size, gelu=True)
        self.contract = Linear(shape.intermediate_size, width)
        self.feed_norm = nn.LayerNorm(width, shape.layer_norm_eps)
        if shape.model_type == "wavlm":
            self.gate = nn.Linear(width // self.heads, 8)
            self.gate_scale = nn.Parameter(torch.ones(1, self.heads, 1, 1))

    def forward(self, x: Tensor, position_bias: Tensor | None) -> Tensor:
        if self.norm_first:
            x = x + self._attend(self.attention_norm(x), position_bias)
            output: Tensor = x + self.contract(self.expand(self.feed_norm(x)))
        else:
            x = self.attention_norm(x + self._attend(x, position_bias))
            output = self.feed_norm(x + self.contract(self.expand(x)))
        return output

    def _attend(self, x: Tensor, position_bias: Tensor | None) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if position_bias is not None:
            gates = self.gate(x.unflatten(-1, (self.heads, -1)).transpose(1, 2)).float()
            reset, update = gates.unflatten(-1, (2, 4)).sum(-1).sigmoid().chunk(2, -1)
            gate = reset * (update * self.gate_scale - 1) + 2
            position_bias = gate.to(query.dtype) * position_bias
        mixed = functional.scaled_dot_product_attention(query, key, value, position_bias)
        output: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return output


class RelativeBias(nn.Module):
    """WavLM's attention bias: a value per head for each bucket of distances between frames."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape.num_buckets, shape.num_attention_heads))
        self.reach = shape.max_bucket_distance

    def forward(self, x: Tensor) -> Tensor:
        frames = x.shape[1]
        side = self.weight.shape[0] // 2
        exact = side // 2
        offsets = torch.arange(1 - frames, frames, device=x.device)
        distance = offsets.abs()
        far = (distance.clamp(min=1) / exact).log() / math.log(self.reach / exact) * (side - exact)
        bucket = torch.where(distance < exact, distance, (exact + far).long().clamp(max=side - 1))
        table = self.weight[bucket + side * (offsets > 0)].T.to(working_dtype(x))
        positions = torch.arange(frames, device=x.device)
        return table[:, positions - positions[:, None] + frames - 1]


class Encoder(nn.Module):
    """Gives the chosen hidden states, numbered as transformers does, and builds no others."""

    def __init__(self, shape: EncoderShape, layers: Sequence[int]) -> None:
        super().__init__()
        self.shape, self.wanted = shape, tuple(layers)
        width, eps, depth = shape.hidden_size, shape.layer_norm_eps, max(layers)
        self.front = FrontEnd(shape)
        self.front_norm = (
            nn.LayerNorm(shape.conv_dim[-1], eps) if shape.feat_proj_layer_norm else nn.Identity()
        )
        self.projection = Linear(shape.conv_dim[-1], width)
        self.position = Conv(
            width,
            width,
            shape.num_conv_pos_embeddings,
            groups=shape.num_conv_pos_embedding_groups,
            gelu=True,
        )
        # Large models apply this norm after the last layer, and no hidden state includes it.
        self.norm = nn.Identity() if shape.do_stable_layer_norm else nn.LayerNorm(width, eps)
        self.relative = RelativeBias(shape) if shape.model_type == "wavlm" and depth else None
        self.layers = nn.ModuleList(TransformerLayer(shape) for _ in range(depth))
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, audio: Tensor, *, aligned: bool = False) -> Tensor:
        """(batch, samples) to (layers, batch, frames, width), in float32.

        `aligned` pads the ends, so that frame i is centred on samples 320 i to 320 (i + 1).
        """
        return self.hidden_states(self.convolve(audio, aligned=aligned))

    def convolve(self, audio: Tensor, *, aligned: bool) -> Tensor:
        if self.shape.do_normalize:
            centred = audio - audio.mean(-1, keepdim=True)
            audio = centred / (centred.square().mean(-1, keepdim=True) + 1e-7).sqrt()
        if aligned:
            audio = functional.pad(audio, (MARGIN, MARGIN))
        convolved: Tensor = self.front_norm(self.front(audio).float())
        return convolved

    def hidden_states(self, convolved: Tensor) -> Tensor:
        x = self.projection(convolved)
        x = self.norm(x.float() + self.position(x)[:, : x.shape[1]])
        bias = None if self.relative is None else self.relative(x)
        states = {0: x}
        for number, layer in enumerate(self.layers, 1):
            x = layer(x, bias)
            if number in self.wanted:
                states[number] = x
        return torch.stack([states[number] for number in self.wanted])
