"""A decoder's first weights: random, or from another model, and fitted to its features."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from wavlm2audio import checkpoint, published
from wavlm2audio.config import Architecture, EncoderConfig, ModelConfig, UnmixerConfig
from wavlm2audio.decoder import Decoder
from wavlm2audio.errors import InputError
from wavlm2audio.nn.encoder import Encoder
from wavlm2audio.nn.spectral import SpectralGenerator
from wavlm2audio.nn.unmix import Unmixer
from wavlm2audio.runtime import Runtime
from wavlm2audio.training.pieces import Piece, as_pair
from wavlm2audio.training.recipe import Recipe

_SAMPLE_FRAMES = 12_000
_UNMIXER_FRAMES = 40_000


@torch.no_grad()
def start(
    recipe: Recipe,
    encoder: Encoder,
    reads: EncoderConfig,
    runtime: Runtime,
    corpus: Sequence[Piece],
    deadline: float,
) -> tuple[Decoder, Tensor]:
    """The decoder, and a sample of hidden states, (layers, frames, width), for its statistics."""
    donor = _load(recipe.init) if recipe.init else None
    decoder = Decoder(_config(recipe, encoder, reads, donor)).to(runtime.device).eval()
    continued = donor is not None and _same_features(donor.config.encoder, reads)
    if donor:
        _inherit(decoder, donor, whole=continued)
    refit = isinstance(decoder.unmixer, Unmixer) and not continued
    convolved, states = _sample(
        encoder, runtime, corpus, _UNMIXER_FRAMES if refit else _SAMPLE_FRAMES, recipe, deadline
    )
    if refit and isinstance(decoder.unmixer, Unmixer):
        decoder.unmixer.fit(encoder, [clip[0] for clip in states], convolved)
    if isinstance(decoder.generator, SpectralGenerator) and not continued:
        with runtime.autocast():
            inputs = [decoder.adapter(decoder.unmixer(decoder.fusion(clip))) for clip in states]
        decoder.generator.standardise(torch.cat(inputs, 1)[0].float(), recipe.whitening)
    sample = torch.cat([clip[:, 0].half() for clip in states], 1)
    return decoder, sample[:, : 2 * _SAMPLE_FRAMES].clone()


def _load(model: str) -> Decoder:
    return (
        published.load(model)[1]
        if published.names_checkpoint(model)
        else checkpoint.load_decoder(model)
    )


def _same_features(one: EncoderConfig, other: EncoderConfig) -> bool:
    return (one.fingerprint, one.layers) == (other.fingerprint, other.layers)


def _config(
    recipe: Recipe, encoder: Encoder, reads: EncoderConfig, donor: Decoder | None
) -> ModelConfig:
    """A model to start from brings its own architecture."""
    fields = recipe.model.model_dump()
    if donor:
        inherited = set(Architecture.model_fields) - {"fusion"} | {"stretched"}
        fields |= donor.config.model_dump(include=inherited)
        if fields["generator"]["kind"] != recipe.model.generator.kind:
            raise InputError(
                f"{recipe.init} has a {fields['generator']['kind']} generator, "
                f"and the recipe trains a {recipe.model.generator.kind} one."
            )
        if iterations := getattr(recipe.model.generator, "iterations", None):
            fields["generator"]["iterations"] = iterations
    shape, unmixer = encoder.shape, None
    if donor and _same_features(donor.config.encoder, reads):
        unmixer = donor.config.unmixer
    elif recipe.unmix_stages and reads.layers == (0,):
        unmixer = UnmixerConfig(
            stages=recipe.unmix_stages,
            width=shape.conv_dim[-1],
            kernel=shape.num_conv_pos_embeddings,
            groups=shape.num_conv_pos_embedding_groups,
        )
    return ModelConfig(encoder=reads, unmixer=unmixer, **fields)


def _inherit(decoder: Decoder, donor: Decoder, *, whole: bool) -> None:
    """For other features, the first layer starts afresh: the rest already knows how to speak."""
    fresh = ("fusion.", "statistics.", "unmixer.", "generator.entry.", "generator.mean")
    own = decoder.state_dict()
    for name, tensor in donor.state_dict().items():
        if whole or (not name.startswith(fresh) and tensor.shape == own[name].shape):
            own[name].copy_(tensor)


def _sample(
    encoder: Encoder,
    runtime: Runtime,
    corpus: Sequence[Piece],
    frames: int,
    recipe: Recipe,
    deadline: float,
) -> tuple[list[Tensor], list[Tensor]]:
    """The convolutions' output and the hidden states of the corpus's first pieces."""
    convolved, states = [], []
    random = np.random.default_rng(recipe.seed)
    for piece in corpus:
        audio = torch.from_numpy(as_pair(piece.read(recipe.augmented, random))[0])
        with runtime.autocast():
            convolved.append(encoder.convolve(audio[None].to(runtime.device), aligned=True))
            states.append(encoder.hidden_states(convolved[-1]))
        if sum(clip.shape[1] for clip in convolved) >= frames or time.monotonic() > deadline:
            break
    return convolved, states
