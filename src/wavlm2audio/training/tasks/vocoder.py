"""Training a decoder on an encoder's layers, or on units of them."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wavlm2audio.corpus.clips import Clip
from wavlm2audio.encoders.wav2vec import Wav2VecEncoder
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.config import parse_layers
from wavlm2audio.storage import encoders
from wavlm2audio.storage.encoders import EncoderSource
from wavlm2audio.training.data.batches import CachedCrops, Crops
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.pieces import Piece, as_pair
from wavlm2audio.training.data.rolling import RollingCrops, read_audio
from wavlm2audio.training.data.sources import Source
from wavlm2audio.training.recipe import VocoderRecipe
from wavlm2audio.training.tasks.decoder import DecoderTask
from wavlm2audio.training.tasks.initialisation import continues, load_donor, new_module
from wavlm2audio.training.tasks.validation import ValidationSet

_FITTING_FRAMES = 40_000


class VocoderTask(DecoderTask):
    def __init__(self, recipe: VocoderRecipe, runtime: Runtime, resumed: Path | None) -> None:
        self._source = source = EncoderSource.open(recipe.encoder)
        donor, layers = load_donor(recipe, resumed), parse_layers(recipe.layers, source.depth)
        theirs = donor.config.encoder if donor else None
        if theirs and (resumed or recipe.layers_from_init) and theirs.depth == source.depth:
            layers = theirs.layers
        self.encoder = source.load(layers, normalize=recipe.normalize).to(runtime.device)
        reads = encoders.describe(self.encoder, source.name, source.revision)
        features = {"encoder": reads, "units": recipe.units}
        continued = continues(donor, features)
        if resumed and donor:  # Its encoder's folder may have moved.
            module, donor.config = donor, donor.config.model_copy(update={"encoder": reads})
        else:
            module = new_module(recipe, features, donor, self.encoder.mixing())
        same_unmixer = donor is not None and donor.config.unmixer == module.config.unmixer
        self._fitted = continued and same_unmixer
        super().__init__(recipe, runtime, module, continued=continued)

    def _sample(self, pieces: Sequence[Piece], deadline: float) -> Iterator[Tensor]:
        """Whole pieces, since the positional convolution spans 2.5 s."""
        random, frames = np.random.default_rng(self.recipe.seed), 0
        for piece in pieces:
            audio = as_pair(piece.read(self.recipe, random), raw=self.encoder.raw)[0]
            yield audio[None].to(self.runtime.device)
            frames += len(audio) // self.encoder.hop
            enough = frames >= 4 * (self.recipe.units or 0)
            if enough and (frames >= _FITTING_FRAMES or time.monotonic() > deadline):
                return

    @torch.no_grad()
    def initialise(self, pieces: Sequence[Piece], deadline: float) -> None:
        """Fits the unmixer or the codebook."""
        module, mixing = self.module, self.encoder.mixing()
        if self._fitted or not (module.unmixer or module.codebook):
            return
        encoder, convolved, states = self.runtime.prepared(self.encoder), [], []
        for audio in self._sample(pieces, deadline):
            with self.runtime.autocast():
                if module.unmixer and isinstance(encoder, Wav2VecEncoder):
                    convolved.append(encoder.convolve(audio, None, aligned=True))
                    states.append(encoder.hidden_states(convolved[-1])[0])
                else:
                    states.append(module.fusion(encoder(audio)))
        if module.unmixer and mixing:
            module.unmixer.fit(mixing, states, convolved)
            module.statistics.fit(torch.cat(states, 1)[0])
        elif module.codebook and module.embeddings:
            module.codebook.fit(torch.cat(states, 1)[0])
            module.embeddings.start_from(module.codebook.centroids)

    def identity(self) -> dict[str, object]:
        return {"encoder_weights": self.encoder.fingerprint()}

    def hold_out(self, clips: Sequence[Clip]) -> None:
        self._extractor = Extractor(self.encoder, self.runtime, self.module.unmixer)
        self.held = ValidationSet.encoded(clips, self._extractor)
        if self.recipe.degraded:
            self.hard = ValidationSet.encoded(self.held.readable, self._extractor, hard=True)

    def crops(self, source: Source) -> Crops:
        recipe, own, layers = self.recipe, self._extractor, source.cache_place.layers
        filler = own
        if layers:
            filler = Extractor(self._source.load(layers, normalize=recipe.normalize), self.runtime)
        fits = source.gigabytes(filler) <= recipe.cache_gigabytes
        if fits or (recipe.minutes and recipe.cache_gigabytes):
            return CachedCrops(source.cached(filler), own.names, recipe)
        read = partial(read_audio, recipe, raw=own.raw, tracked=self.module.generator.takes_pitch)
        return RollingCrops(source, read, own)
