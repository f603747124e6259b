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
from wavlm2audio.training.batches import Crops
from wavlm2audio.training.frozen import Frozen
from wavlm2audio.training.pieces import Piece, as_pair
from wavlm2audio.training.recipe import Recipe

_SAMPLE_FRAMES = 16_000
_UNMIXER_FRAMES = 40_000
_WITHOUT_WEIGHTS = {"iterations", "sharpening"}


class Start:
    """A new decoder. Its unmixer is fitted before features are cached, and the rest after."""

    def __init__(
        self, recipe: Recipe, encoder: Encoder, reads: EncoderConfig, runtime: Runtime
    ) -> None:
        self.recipe = recipe
        donor = _load(recipe.init) if recipe.init else None
        self._continued = donor is not None and donor.config.encoder.gives(reads)
        config = _config(recipe, encoder, reads, donor, continued=self._continued)
        self._keeps_unmixer = (
            self._continued and donor is not None and donor.config.unmixer == config.unmixer
        )
        self.decoder = Decoder(config).to(runtime.device).eval()
        if (logits := self.decoder.fusion.logits).requires_grad:
            logits.data -= recipe.fusion_slope * torch.arange(len(logits), device=logits.device)
        if donor:
            _inherit(self.decoder, donor, whole=self._continued)
        unmixer = self.decoder.unmixer
        self.frozen = Frozen(encoder, runtime, unmixer if isinstance(unmixer, Unmixer) else None)
        self._states: Tensor | None = None  # (layers, frames, width)

    @torch.no_grad()
    def fit_unmixer(self, corpus: Sequence[Piece], deadline: float) -> None:
        """On the corpus's first pieces, whole, since the positional convolution spans 2.5 s."""
        encoder, runtime, unmixer = self.frozen.encoder, self.frozen.runtime, self.frozen.unmixer
        if unmixer is None or self._keeps_unmixer:
            return
        convolved, states = [], []
        random = np.random.default_rng(self.recipe.seed)
        for piece in corpus:
            audio = torch.from_numpy(as_pair(piece.read(self.recipe, random))[0])
            with runtime.autocast():
                convolved.append(encoder.convolve(audio[None].to(runtime.device), aligned=True))
                states.append(encoder.hidden_states(convolved[-1])[0])
            frames = sum(clip.shape[1] for clip in convolved)
            if frames >= _UNMIXER_FRAMES or time.monotonic() > deadline:
                break
        unmixer.fit(encoder, states, convolved)
        self.decoder.statistics.fit(torch.cat(states, 1)[0])

    @torch.no_grad()
    def standardise(self, crops: Crops) -> None:
        if self._continued and self.frozen.unmixer:
            return
        batches = [
            batch.states.to(self.frozen.runtime.device) for batch in crops.sample(_SAMPLE_FRAMES)
        ]
        states, decoder = torch.cat(batches, 1), self.decoder
        if isinstance(decoder.generator, SpectralGenerator) and not self._continued:
            inputs = decoder.adapter(decoder.fusion(states))
            decoder.generator.standardise(inputs.flatten(0, 1), self.recipe.whitening)
        self._states = None if self.frozen.unmixer else states.flatten(1, 2)

    @torch.no_grad()
    def update_statistics(self) -> None:
        """The features change as their fusion weights are learned."""
        if self._states is not None:
            self.decoder.statistics.fit(self.decoder.fusion(self._states))


def _load(model: str) -> Decoder:
    return (
        published.load(model)[1]
        if published.names_checkpoint(model)
        else checkpoint.load_decoder(model)
    )


def _config(
    recipe: Recipe,
    encoder: Encoder,
    reads: EncoderConfig,
    donor: Decoder | None,
    *,
    continued: bool,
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
        fields["generator"] |= recipe.model.generator.model_dump(include=_WITHOUT_WEIGHTS)
    shape, unmixer = encoder.shape, None
    if donor and continued:
        unmixer = donor.config.unmixer
        if unmixer and 0 < recipe.unmix_stages < unmixer.stages:
            unmixer = unmixer.model_copy(update={"stages": recipe.unmix_stages})
    elif recipe.unmix_stages and reads.layers == (0,):
        unmixer = UnmixerConfig(
            stages=recipe.unmix_stages,
            width=shape.conv_dim[-1],
            kernel=shape.num_conv_pos_embeddings,
            groups=shape.num_conv_pos_embedding_groups,
        )
    return ModelConfig(encoder=reads, unmixer=unmixer, **fields)


@torch.no_grad()
def _inherit(decoder: Decoder, donor: Decoder, *, whole: bool) -> None:
    """For other features, the first layer starts afresh: the rest already knows how to speak."""
    fresh = ("fusion.", "statistics.", "unmixer.", "generator.entry.", "generator.mean")
    own = decoder.state_dict()
    for name, tensor in donor.state_dict().items():
        if name in own and (
            whole or (not name.startswith(fresh) and tensor.shape == own[name].shape)
        ):
            own[name].copy_(tensor)
