"""Loads an encoder saved in transformers' format, from a hub id or a folder."""

import hashlib
import json
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from wavlm2audio import hub
from wavlm2audio.config import EncoderConfig
from wavlm2audio.errors import InputError
from wavlm2audio.nn.encoder import Encoder, EncoderShape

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
    shape: EncoderShape

    @classmethod
    def open(cls, name: str, revision: str | None = None) -> "EncoderSource":
        config = hub.fetch(name, ["config.json"], revision=revision, remedy=_REMEDY)
        if Path(name).is_dir():
            name, revision = str(Path(name).resolve()), None
        else:
            revision = config.parent.name  # The hub's cache names this folder after the commit.
        extra = hub.find(name, ["preprocessor_config.json"], revision=revision, remedy=_REMEDY)
        try:
            fields = {"model_type": None, **json.loads(config.read_bytes())}
            if extra is None:  # Large models were all trained on normalised audio.
                fields["do_normalize"] = fields.get("feat_extract_norm") == "layer"
            else:
                fields["do_normalize"] = json.loads(extra.read_bytes()).get("do_normalize", True)
            return cls(name, revision, TypeAdapter(EncoderShape).validate_python(fields))
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"{name} is not a supported encoder: its {problem['loc'][0]} is "
                f"{problem['input']!r}. {problem['msg']}."
            ) from error
        except (ValueError, TypeError) as error:
            raise InputError(f"{name} has a damaged configuration: {error}") from error

    def load(self, layers: Sequence[int]) -> Encoder:
        names = ["model.safetensors", "pytorch_model.bin"]
        path = hub.fetch(self.name, names, revision=self.revision, remedy=_REMEDY)
        with reading_weights(path):
            return build_encoder(self.shape, layers, read_tensors(path))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Tensors and plain data only: a file that holds code is refused."""
    if path.suffix == ".safetensors":
        return load_file(path)
    tensors: dict[str, Tensor] = torch.load(path, map_location="cpu", weights_only=True)
    return tensors


@contextmanager
def reading_weights(path: Path) -> Iterator[None]:
    """Turns the ways in which a weights file can be wrong into one message."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} lacks the tensor {error}.") from error
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is damaged, or holds code as well as tensors.") from error
    except (SafetensorError, RuntimeError, ValueError, EOFError, OSError) as error:
        raise InputError(f"Cannot load {path}: {' '.join(str(error).split())[:300]}") from error


def fold_weight_norm(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replaces each gain and direction, under either of torch's namings, with their weight."""
    folded = dict(tensors)
    for gain, direction in (
        ("weight_g", "weight_v"),
        ("parametrizations.weight.original0", "parametrizations.weight.original1"),
    ):
        for stem in [key.removesuffix(gain) for key in tensors if key.endswith(gain)]:
            g, v = folded.pop(stem + gain).float(), folded.pop(stem + direction).float()
            axes = [axis for axis, size in enumerate(g.shape) if size == 1]
            folded[stem + "weight"] = v * (g / v.square().sum(axes, keepdim=True).sqrt())
    return folded


def build_encoder(
    shape: EncoderShape, layers: Sequence[int], tensors: Mapping[str, Tensor]
) -> Encoder:
    """An encoder from tensors that carry transformers' names, with or without a task's head."""
    if max(layers) > shape.num_hidden_layers:
        raise InputError(
            f"The encoder has layers 0 to {shape.num_hidden_layers}, not {max(layers)}."
        )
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
        encoder = Encoder(shape, layers)
    encoder.load_state_dict({name: take(name) for name in encoder.state_dict()}, assign=True)
    return encoder.requires_grad_(False)


def describe(encoder: Encoder, name: str, revision: str | None = None) -> EncoderConfig:
    # Biases and gains are small, are stored as they are used, and all move in any fine-tuning.
    digest = hashlib.sha256()
    for _, tensor in sorted(encoder.state_dict().items()):
        if tensor.ndim == 1:
            digest.update(tensor.cpu().half().numpy().tobytes())
    return EncoderConfig(
        name=name,
        revision=revision,
        layers=encoder.wanted,
        width=encoder.shape.hidden_size,
        depth=encoder.shape.num_hidden_layers,
        fingerprint=digest.hexdigest()[:16],
    )


def load_matching(wanted: EncoderConfig, copy: str | None = None) -> Encoder:
    """The encoder that a model was trained on, from where the model says or from `copy`."""
    source = EncoderSource.open(copy) if copy else EncoderSource.open(wanted.name, wanted.revision)
    encoder = source.load(wanted.layers)
    found = describe(encoder, source.name)
    if found.fingerprint != wanted.fingerprint:
        raise InputError(
            f"{source.name} does not have the weights of {wanted.name} that the model was "
            f"trained on. Make a model for it: {found.fit_command()}"
        )
    return encoder
