"""Loads an encoder saved in transformers' format, from a hub id or a folder."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from wavlm2audio.encoders.base import Encoder
from wavlm2audio.encoders.wav2vec import EncoderShape, Wav2VecEncoder, span
from wavlm2audio.errors import InputError
from wavlm2audio.model.config import EncoderConfig
from wavlm2audio.storage import hub, pretrained
from wavlm2audio.storage.formats import reading
from wavlm2audio.storage.tensors import fold_weight_norm, read_tensors

_PREPROCESSOR = "preprocessor_config.json"
_REMEDY = "pass its folder as --encoder (encoder= in Python)"
_CONV = r"feature_extractor\.conv_layers\.(\d+)\."
_LAYER = r"encoder\.layers\.(\d+)\."
_RENAMES = {
    _CONV + r"conv\.": r"front.convs.\1.",
    _CONV + r"layer_norm\.": r"front.norms.\1.",
    r"feature_projection\.layer_norm\.": "front_norm.",
    r"feature_projection\.projection\.": "projection.",
    r"encoder\.pos_conv_embed\.conv\.": "position.",
    r"encoder\.layer_norm\.": "norm.",
    _LAYER + r"attention\.rel_attn_embed\.": "relative.",
    _LAYER + r"attention\.([qkv])_proj\.": r"layers.\1.\2.",
    _LAYER + r"attention\.out_proj\.": r"layers.\1.out.",
    _LAYER + r"attention\.gru_rel_pos_linear\.": r"layers.\1.gate.",
    _LAYER + r"attention\.gru_rel_pos_const": r"layers.\1.gate_scale",
    _LAYER + r"layer_norm\.": r"layers.\1.attention_norm.",
    _LAYER + r"feed_forward\.intermediate_dense\.": r"layers.\1.expand.",
    _LAYER + r"feed_forward\.output_dense\.": r"layers.\1.contract.",
    _LAYER + r"final_layer_norm\.": r"layers.\1.feed_norm.",
}


@dataclass(frozen=True)
class EncoderSource:
    """Where an encoder is, and its shape. Finding these downloads no weights."""

    name: str
    revision: str | None
    depth: int
    shape: EncoderShape | None  # None leaves it to transformers.

    @classmethod
    def open(cls, name: str, revision: str | None = None) -> "EncoderSource":
        config = hub.fetch(
            name, ["config.json"], revision=revision, remedy=_REMEDY, beside=_PREPROCESSOR
        )
        if Path(name).is_dir():
            name, revision = str(Path(name).resolve()), None
        else:
            revision = config.parent.name  # The hub's cache names this folder after the commit.
        with reading(name, "an encoder"):
            fields = {"model_type": None, **json.loads(config.read_bytes())}
            if (extra := config.with_name(_PREPROCESSOR)).is_file():
                fields["do_normalize"] = json.loads(extra.read_bytes()).get("do_normalize", True)
            else:  # Large models were all trained on normalised audio.
                fields["do_normalize"] = fields.get("feat_extract_norm") == "layer"
            with suppress(ValidationError):
                shape = TypeAdapter(EncoderShape).validate_python(fields)
                if span(shape.conv_kernel, shape.conv_stride) == (320, 400):
                    return cls(name, revision, shape.num_hidden_layers, shape)
        return cls(name, revision, pretrained.depth_of(name, revision), None)

    def load(self, layers: Sequence[int], *, normalize: bool = True) -> Encoder:
        """Without `normalize` it takes raw audio, whatever its own files say."""
        encoder: Encoder
        if max(layers) > self.depth:
            raise InputError(f"The encoder has layers 0 to {self.depth}, not {max(layers)}.")
        if self.shape is None:
            encoder = pretrained.load(self.name, self.revision, self.depth, layers)
        else:
            names = ["model.safetensors", "pytorch_model.bin"]
            path = hub.fetch(
                self.name, names, revision=self.revision, remedy=_REMEDY, beside="config.json"
            )
            with reading(path, "an encoder's weights"):
                encoder = build_encoder(self.shape, layers, read_tensors(path))
        if not normalize:
            encoder.normalises, encoder.raw = False, True
        return encoder


def build_encoder(
    shape: EncoderShape, layers: Sequence[int], tensors: Mapping[str, Tensor]
) -> Encoder:
    """An encoder from tensors that carry transformers' names, with or without a task's head."""
    renamed = {}
    for key, tensor in fold_weight_norm(tensors).items():
        for pattern, replacement in _RENAMES.items():
            name, matched = re.subn(rf"^(?:{shape.model_type}\.)?{pattern}", replacement, key)
            if matched:
                renamed[name] = tensor
                break

    def take(name: str) -> Tensor:
        if ".qkv." in name:
            return torch.cat([renamed[name.replace("qkv", part)] for part in "qkv"]).float()
        return renamed[name].float()

    with torch.device("meta"):
        encoder = Wav2VecEncoder(shape, layers)
    encoder.load_state_dict({name: take(name) for name in encoder.state_dict()}, assign=True)
    return encoder.requires_grad_(False)


def describe(encoder: Encoder, name: str, revision: str | None = None) -> EncoderConfig:
    return EncoderConfig(
        name=name,
        revision=revision,
        layers=encoder.wanted,
        width=encoder.width,
        depth=encoder.depth,
        normalises=encoder.normalises,
        raw=encoder.raw,
        window=encoder.fixed_seconds,
        fingerprint=encoder.fingerprint(),
    )


def load_matching(wanted: EncoderConfig, copy: str | None = None) -> Encoder:
    """The encoder that a model was trained on, from where the model says or from `copy`."""
    source = EncoderSource.open(copy) if copy else EncoderSource.open(wanted.name, wanted.revision)
    encoder = source.load(wanted.layers)
    if wanted.normalises is not None:  # A copy may lack the file that says so.
        encoder.normalises = wanted.normalises
    encoder.raw = wanted.raw
    found = describe(encoder, source.name)
    if found.fingerprint != wanted.fingerprint:
        raise InputError(
            f"{source.name} does not have the weights of {wanted.name} that the model was "
            f"trained on. Make a model for it: {found.fit_command()}"
        )
    return encoder
