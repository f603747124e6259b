"""A new module's architecture and first weights: random, or from a donor."""

import torch

from wavlm2audio.encoders.base import Encoder
from wavlm2audio.errors import InputError
from wavlm2audio.model.config import EncoderConfig, ModelConfig, UnmixerConfig
from wavlm2audio.model.module import VocoderModule
from wavlm2audio.training.recipe import VocoderRecipe
from wavlm2audio.vocoder import build_module

_CHANGEABLE = {"iterations", "sharpening", "pitch"}


def continues(donor: VocoderModule | None, reads: EncoderConfig) -> bool:
    return donor is not None and donor.config.encoder.gives(reads)


def new_module(
    recipe: VocoderRecipe, encoder: Encoder, reads: EncoderConfig, donor: VocoderModule | None
) -> VocoderModule:
    """A donor brings its own architecture."""
    fields = recipe.model.model_dump()
    if donor:
        fields |= donor.config.model_dump(exclude={"fusion", "encoder", "unmixer"})
        if fields["generator"]["kind"] != recipe.model.generator.kind:
            raise InputError(
                f"{recipe.init} has a {fields['generator']['kind']} generator, "
                f"and the recipe trains a {recipe.model.generator.kind} one."
            )
        given = _CHANGEABLE & recipe.model.generator.model_fields_set
        fields["generator"] |= recipe.model.generator.model_dump(include=given)
    unmixer = None
    if donor and continues(donor, reads):
        unmixer = donor.config.unmixer
        if unmixer and 0 < recipe.unmix_stages < unmixer.stages:
            unmixer = unmixer.model_copy(update={"stages": recipe.unmix_stages})
    elif recipe.unmix_stages and reads.layers == (0,) and (mixing := encoder.mixing()):
        unmixer = UnmixerConfig(
            stages=recipe.unmix_stages,
            width=mixing.projection.in_features,
            kernel=mixing.position.kernel_size[0],
            groups=mixing.position.groups,
        )
    module = build_module(ModelConfig(encoder=reads, unmixer=unmixer, **fields))
    if (logits := module.fusion.logits).requires_grad:
        logits.data -= recipe.fusion_slope * torch.arange(len(logits))
    if donor:
        _inherit(module, donor)
    return module


@torch.no_grad()
def _inherit(module: VocoderModule, donor: VocoderModule) -> None:
    """For other features, the first layer starts afresh: the rest already knows how to speak."""
    reads, own = module.config.encoder, module.state_dict()
    fresh = ("statistics.", "unmixer.", "generator.entry.", "generator.mean")
    left_out: tuple[str, ...] = () if continues(donor, reads) else fresh
    if not module.fusion.logits.requires_grad or donor.config.encoder.layers != reads.layers:
        left_out += ("fusion.",)
    for name, tensor in donor.state_dict().items():
        if name in own and not name.startswith(left_out) and tensor.shape == own[name].shape:
            own[name].copy_(tensor)
