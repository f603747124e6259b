"""A new module's architecture and first weights: random, or from a donor."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from wavlm2audio.encoders.base import Mixing
from wavlm2audio.errors import InputError
from wavlm2audio.model.config import ModelConfig, UnmixerConfig
from wavlm2audio.model.module import VocoderModule
from wavlm2audio.training.recipe import VocoderRecipe
from wavlm2audio.vocoder import build_module, load_module

_CHANGEABLE = {"iterations", "sharpening", "texture", "pitch"}
_FEATURES_OWN: tuple[str, ...] = (
    *("statistics.", "unmixer.", "codebook.", "embeddings."),
    *("generator.entry.", "generator.mean"),
)


@torch.no_grad()
def load_donor(recipe: VocoderRecipe, resumed: Path | None) -> VocoderModule | None:
    if resumed:
        return load_module(resumed)
    donor = load_module(recipe.init) if recipe.init else None
    if donor and recipe.averaged_with:
        other = load_module(recipe.averaged_with)
        ours, theirs = donor.state_dict(), other.state_dict()
        same_shapes = ours.keys() == theirs.keys() and all(
            x.shape == theirs[name].shape for name, x in ours.items()
        )
        if donor.config.subject != other.config.subject or not same_shapes:
            raise InputError(
                f"{recipe.init} and {recipe.averaged_with} cannot be averaged: "
                "their features or sizes differ."
            )
        donor.load_state_dict({name: (x + theirs[name]) / 2 for name, x in ours.items()})
    return donor


def continues(donor: VocoderModule | None, features: Mapping[str, Any]) -> bool:
    """Whether it reads the features that these fields of a model's configuration describe."""
    if donor is None:
        return False
    theirs, units, arrays = donor.config, features["units"], features.get("arrays")
    if not arrays:
        return bool(theirs.encoder and theirs.encoder.gives(features["encoder"])) and (
            theirs.units == units
        )
    same_kind = bool(units) == bool(theirs.units) and (units or 0) <= (theirs.units or 0)
    layout = theirs.arrays and (theirs.arrays.shape, theirs.arrays.frame_rate)
    return same_kind and layout == (arrays.shape, arrays.frame_rate)


def new_module(
    recipe: VocoderRecipe,
    features: Mapping[str, Any],
    donor: VocoderModule | None,
    mixing: Mixing | None,
) -> VocoderModule:
    """A donor brings its own architecture."""
    fields, continued = recipe.model.model_dump(), continues(donor, features)
    if donor:
        fields |= donor.config.model_dump(include={"adapter", "generator", "rates", "stretched"})
        if fields["generator"]["kind"] != recipe.model.generator.kind:
            raise InputError(
                f"{recipe.init} has a {fields['generator']['kind']} generator, "
                f"and the recipe trains a {recipe.model.generator.kind} one."
            )
        given = _CHANGEABLE & recipe.model.generator.model_fields_set
        fields["generator"] |= recipe.model.generator.model_dump(include=given)
        if fields["generator"].get("shortcut") and not continued:
            fields["generator"]["shortcut"] = False
    unmixer = None
    if features["units"]:  # Their centroids would not follow a fusion that moved.
        fields["fusion"] = "average"
    elif donor and continued:
        unmixer = donor.config.unmixer
        if unmixer and 0 < recipe.unmix_stages < unmixer.stages:
            unmixer = unmixer.model_copy(update={"stages": recipe.unmix_stages})
    elif recipe.unmix_stages and mixing and features["encoder"].layers == (0,):
        unmixer = UnmixerConfig(
            stages=recipe.unmix_stages,
            width=mixing.projection.in_features,
            kernel=mixing.position.kernel_size[0],
            groups=mixing.position.groups,
        )
    module = build_module(ModelConfig(unmixer=unmixer, **fields, **features))
    if (logits := module.fusion.logits).requires_grad:
        logits.data -= recipe.fusion_slope * torch.arange(len(logits))
    if donor:
        _inherit(module, donor, continued=continued)
    return module


@torch.no_grad()
def _inherit(module: VocoderModule, donor: VocoderModule, *, continued: bool) -> None:
    """For other features, the first layer starts afresh: the rest already knows how to speak."""
    own, left_out = module.state_dict(), () if continued else _FEATURES_OWN
    ours, theirs = (x.config.encoder and x.config.encoder.layers for x in (module, donor))
    if not module.fusion.logits.requires_grad or ours != theirs:
        left_out += ("fusion.",)
    for name, tensor in donor.state_dict().items():
        if name in own and not name.startswith(left_out) and tensor.shape == own[name].shape:
            own[name].copy_(tensor)
