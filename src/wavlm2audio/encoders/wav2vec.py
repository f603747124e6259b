"""The frozen forward pass of WavLM, wav2vec 2.0 and HuBERT, base and large.

It has no dropout, layer drop or masking, so training mode cannot change its output.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp.padding import masked, mean, stretched, valid, widened
from wavlm2audio.encoders.base import Encoder, Mixing
from wavlm2audio.nn.layers import Conv, Linear, Norm, full_precision, working_dtype

# Puts a stream's earlier keys and values before those that a layer has just made.
Remember = Callable[[object, Tensor], Tensor]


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


def span(kernels: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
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
        self.kernels, self.strides = shape.conv_kernel, shape.conv_stride
        self.grouped = shape.feat_extract_norm == "group"
        widths = (1, *shape.conv_dim)
        self.convs = nn.ModuleList(
            Conv(i, o, k, stride=s, bias=shape.conv_bias, same=False, gelu=self.grouped)
            for i, o, k, s in zip(widths, widths[1:], self.kernels, self.strides, strict=False)
        )
        self.norms = nn.ModuleList(map(Norm, widths[1:2] if self.grouped else widths[1:]))

    def forward(self, audio: Tensor, lengths: Tensor | None) -> Tensor:
        x = self.first(audio, *self.first_filters(audio, lengths))
        return self.later(x, 1, len(self.convs))

    def first_filters(self, audio: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each clip's first convolution, with the base models' GroupNorm folded in.

        The convolution is linear, so its output's moments follow from those of its input.
        """
        conv, norm = self.convs[0], self.norms[0]
        assert isinstance(conv, Conv) and isinstance(norm, Norm)
        weight, clips = conv.weight[:, 0].to(audio.dtype), audio.shape[0]
        if not self.grouped:
            bias = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.to(audio.dtype)
            return weight.expand(clips, -1, -1), bias.expand(clips, -1)
        # High-pass filters cancel most of the covariance, which float32 would leave as error.
        exact = torch.float32 if audio.is_mps else torch.float64
        counts = None if lengths is None else (lengths - self.kernels[0]) // self.strides[0] + 1
        with full_precision(audio):
            patches, weight = self.patches(audio).to(exact), weight.to(exact)
            centre = mean(patches, counts)
            centred = masked(patches - centre, counts)
            covariance = centred.mT @ centred
            covariance = covariance / (
                patches.shape[1] if counts is None else counts[:, None, None]
            )
            variance = ((weight @ covariance) * weight).sum(-1)
            weight = weight * (norm.weight / (variance + 1e-5).sqrt())[..., None]
            return weight.to(audio.dtype), (norm.bias - (weight * centre).sum(-1)).to(audio.dtype)

    def patches(self, audio: Tensor) -> Tensor:
        return audio.unfold(-1, self.kernels[0], self.strides[0])

    def first(self, audio: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        # A waveform rounded to 16 bits of float gains noise that the normalisation amplifies.
        with full_precision(audio):
            x = self.patches(audio) @ weight.mT + bias[..., None, :]
        return functional.gelu(x if self.grouped else self.norms[0](x))

    def later(self, x: Tensor, start: int, stop: int) -> Tensor:
        for index in range(start, stop):
            x = self.convs[index](x)
            x = x if self.grouped else functional.gelu(self.norms[index](x))
        return x


class TransformerLayer(nn.Module):
    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        width, self.heads = shape.hidden_size, shape.num_attention_heads
        self.norm_first = shape.do_stable_layer_norm
        self.qkv = Linear(width, 3 * width)
        self.out = Linear(width, width)
        self.attention_norm = Norm(width, shape.layer_norm_eps)
        self.expand = Linear(width, shape.intermediate_size, gelu=True)
        self.contract = Linear(shape.intermediate_size, width)
        self.feed_norm = Norm(width, shape.layer_norm_eps)
        if shape.model_type == "wavlm":
            self.gate = Linear(width // self.heads, 8)
            self.gate_scale = nn.Parameter(torch.ones(1, self.heads, 1, 1))

    def forward(
        self, x: Tensor, position_bias: Tensor | None, keys: Tensor | None, remember: Remember
    ) -> Tensor:
        if self.norm_first:
            x = x + self._attend(self.attention_norm(x), position_bias, keys, remember)
            output: Tensor = x + self.contract(self.expand(self.feed_norm(x)))
        else:
            x = self.attention_norm(x + self._attend(x, position_bias, keys, remember))
            output = self.feed_norm(x + self.contract(self.expand(x)))
        return output

    def _attend(
        self, x: Tensor, position_bias: Tensor | None, keys: Tensor | None, remember: Remember
    ) -> Tensor:
        """`keys` is true for the frames that may be attended to."""
        triples = self.qkv(x).unflatten(-1, (3, self.heads, -1))
        query = triples[:, :, 0].transpose(1, 2)
        key, value = remember(self, triples[:, :, 1:]).permute(2, 0, 3, 1, 4)
        if position_bias is not None:
            gates = widened(self.gate(x.unflatten(-1, (self.heads, -1)).transpose(1, 2)))
            reset, update = gates.unflatten(-1, (2, 4)).sum(-1).sigmoid().chunk(2, -1)
            gate = reset * (update * self.gate_scale - 1) + 2
            biased = gate.to(query.dtype) * position_bias
            keys = biased if keys is None else biased.masked_fill(~keys, -math.inf)
        mixed = functional.scaled_dot_product_attention(query, key, value, keys)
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
        # One row of offsets is far cheaper than all of them.
        table = self._at(torch.arange(1 - frames, frames, device=x.device))
        positions = torch.arange(frames, device=x.device)
        return table[:, positions - positions[:, None] + frames - 1]

    def between(self, queries: Tensor, keys: Tensor) -> Tensor:
        """For frames at these times."""
        return self._at(keys - queries[:, None])

    def _at(self, offsets: Tensor) -> Tensor:
        side = self.weight.shape[0] // 2
        exact = side // 2
        distance = offsets.abs()
        far = (distance.clamp(min=1) / exact).log() / math.log(self.reach / exact) * (side - exact)
        bucket = torch.where(distance < exact, distance, (exact + far).long().clamp(max=side - 1))
        return self.weight.T[:, bucket + side * (offsets > 0)].to(working_dtype(self.weight))


class Wav2VecEncoder(Encoder):
    """Gives the chosen hidden states, and builds no layer above them."""

    sample_rate = 16_000

    def __init__(self, shape: EncoderShape, layers: Sequence[int]) -> None:
        super().__init__()
        self.wanted = tuple(layers)
        self.hop, self.window = span(shape.conv_kernel, shape.conv_stride)
        self.width, self.depth = shape.hidden_size, shape.num_hidden_layers
        self.normalises = shape.do_normalize
        width, eps, depth = shape.hidden_size, shape.layer_norm_eps, max(layers)
        self.front = FrontEnd(shape)
        self.front_norm = (
            Norm(shape.conv_dim[-1], eps) if shape.feat_proj_layer_norm else nn.Identity()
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
        self.norm = nn.Identity() if shape.do_stable_layer_norm else Norm(width, eps)
        self.relative = RelativeBias(shape) if shape.model_type == "wavlm" and depth else None
        self.layers = nn.ModuleList(TransformerLayer(shape) for _ in range(depth))
        self.requires_grad_(False).eval()

    def forward(
        self, audio: Tensor, frames: Tensor | None = None, *, aligned: bool = True
    ) -> Tensor:
        """`aligned` pads the ends, so that frame i is centred on samples hop i to hop (i + 1).

        Without it the audio goes in as transformers takes it, and every clip must be whole.
        """
        convolved = self.convolve(audio, stretched(frames, self.hop), aligned=aligned)
        return self.hidden_states(convolved, frames)

    def convolve(self, audio: Tensor, lengths: Tensor | None, *, aligned: bool) -> Tensor:
        """(batch, samples), with zeros past each length, to (batch, frames, channels)."""
        if self.normalises:
            centred = masked(audio - mean(audio, lengths), lengths)
            audio = centred / (mean(centred.square(), lengths) + 1e-7).sqrt()
        if aligned:
            margin = (self.window - self.hop) // 2
            audio = functional.pad(audio, (margin, self.window - self.hop - margin))
            lengths = stretched(lengths, 1, self.window - self.hop)
        convolved: Tensor = self.front_norm(widened(self.front(audio, lengths)))
        return convolved

    def hidden_states(self, convolved: Tensor, frames: Tensor | None = None) -> Tensor:
        x = self.projection(convolved)
        x = self.norm(widened(x) + self.position(x, frames))
        bias = None if self.relative is None else self.relative(x)
        keys = None if frames is None else valid(frames, x.shape[1])[:, None, None]
        return self.through_layers(x, bias, keys, lambda _, pairs: pairs)

    def through_layers(
        self, x: Tensor, bias: Tensor | None, keys: Tensor | None, remember: Remember
    ) -> Tensor:
        states = {0: x}
        for number, layer in enumerate(self.layers, 1):
            x = layer(x, bias, keys, remember)
            if number in self.wanted:
                states[number] = x
        return torch.stack([states[number] for number in self.wanted])

    def mixing(self) -> Mixing:
        return Mixing(self.projection, self.position, self.norm)
