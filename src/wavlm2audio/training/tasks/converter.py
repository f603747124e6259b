"""Training the converter: all its networks, on the same batches."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.conversion import flow, pitch_predictor, space
from wavlm2audio.conversion.model import ConverterModel
from wavlm2audio.conversion.speaker import Reference
from wavlm2audio.corpus.clips import Clip
from wavlm2audio.dsp.waveform import STEP
from wavlm2audio.errors import InputError
from wavlm2audio.generators.losses import harmonics_loss, magnitude_losses, target_spectrum
from wavlm2audio.generators.source_filter import Filter
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.config import ConverterConfig, parse_layers
from wavlm2audio.storage import encoders
from wavlm2audio.storage.encoders import EncoderSource
from wavlm2audio.training.data import pieces
from wavlm2audio.training.data.batches import Batch, Crops
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.referenced import ReferencedBatch, ReferencedCrops
from wavlm2audio.training.data.sources import Source
from wavlm2audio.training.data.speakers import by_speaker
from wavlm2audio.training.losses.objective import Objective
from wavlm2audio.training.recipe import ConverterRecipe
from wavlm2audio.training.tasks.base import Task
from wavlm2audio.training.tasks.validation import Validation, ValidationSet

_SPACE_FRAMES = 50_000
_MOST_BORROWED = 1.6  # A stranger's keys, against the source's own.
_MEAN_ERROR = 0.35  # A running estimate of a speaker's mean is off by this share of a crop's.


class ConverterTask(Task):
    recipe: ConverterRecipe

    def __init__(self, recipe: ConverterRecipe, runtime: Runtime, resumed: Path | None) -> None:
        source = EncoderSource.open(recipe.encoder)
        self.recipe, self.runtime, self._start = recipe, runtime, resumed or recipe.init
        if source.shape is None:
            raise InputError(
                "A converter needs an encoder of WavLM's, HuBERT's or wav2vec 2.0's kind."
            )
        self.encoder = source.load(parse_layers(recipe.layers, source.depth))
        reads = encoders.describe(self.encoder, source.name, source.revision)
        if len(reads.layers) < 2:
            raise InputError("A converter needs low layers to copy and one to match, like 0,2,4.")
        config = ConverterConfig(encoder=reads, **recipe.converter.model_dump())
        model = ConverterModel.load(self._start) if self._start else ConverterModel(config)
        if not model.config.encoder.gives(reads):
            raise InputError(f"{self._start} reads {model.config.encoder}, not {reads}.")
        trust = {"half_trusted": config.half_trusted}  # Unlike the sizes, it is not in the weights.
        model.config = model.config.model_copy(update=trust)
        self.model, self.objective = model, Objective("converter", model, recipe, runtime)

    def select(self, clips: Sequence[Clip]) -> list[pieces.Piece]:
        seed = self.recipe.seed
        return by_speaker(pieces.select(clips, None, seed), self.recipe.hours, seed)

    def identity(self) -> dict[str, object]:
        return {"encoder_weights": self.encoder.fingerprint()}

    def hold_out(self, clips: Sequence[Clip]) -> None:
        self._extractor = Extractor(self.encoder, self.runtime)
        self._held = ValidationSet.encoded(clips, self._extractor)

    def crops(self, source: Source) -> Crops:
        causal = self.model.attention is not None
        return ReferencedCrops(
            source.pieces, self._extractor, self.recipe, source.place, causal=causal
        )

    def prepare(self, crops: Crops) -> None:
        if not self._start:
            batches = [(b.states, b.audio) for b in crops.sample(_SPACE_FRAMES)]
            states = torch.cat([states for states, _ in batches], 1)
            audio = torch.cat([audio for _, audio in batches])
            self.model.fit_space(states, audio.to(self.runtime.device))

    def _reference(self, batch: ReferencedBatch) -> Reference:
        keys, mel, contour = batch.reference.tensor_split([-space.SIZE - 4, -4], -1)
        origin, contour = self.model.mean_spectrum, contour.float().reshape(len(keys), -1, 2)
        return Reference(
            keys.to(self.runtime.dtype),
            mel - origin,
            contour,
            batch.mean_mel[:, None] - origin,
            batch.reference_frames,
        )

    def _source(self, batch: ReferencedBatch, reference: Reference) -> tuple[Tensor, Tensor]:
        """The keys and centred mel frames that another speaker might have given.

        They are disguised further with the nearest frames of another crop's reference.
        """
        states = batch.disguised.float()
        error, borrowing = torch.rand(2, states.shape[1], 1, 1, device=states.device)
        states = states + _MEAN_ERROR * error * states.mean(2, keepdim=True).roll(1, 1)
        keys = functional.normalize(states[-1], dim=-1)
        matches = reference.match(keys.roll(1, 0))
        borrowed = reference.nearest(reference.keys, matches.places).roll(-1, 0)
        keys = functional.normalize(keys + _MOST_BORROWED * borrowing * borrowed, dim=-1)
        spectra = (matches.mel - reference.mean_mel).roll(-1, 0)
        return keys, torch.lerp(self.model.centred_mel(states), spectra, 0.35 * borrowing)

    def losses(
        self, batch: Batch, step: int, progress: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        assert isinstance(batch, ReferencedBatch) and batch.pitch is not None
        model, target, contour, count = self.model, batch.audio, batch.pitch, len(batch.audio)
        with torch.no_grad():
            reference = self._reference(batch)
            keys, centred = self._source(batch, reference)
            matches = reference.match(keys)
            exact = space.log_mel_frames(target) - model.mean_spectrum
            given = flow.conditions(_blurred(flow.outline(centred)), contour, reference, matches)
            # The decoder meets what each method gives it: generated, mapped and matched frames.
            shares = torch.rand(2, count, 1, 1, device=exact.device)
            mel = torch.lerp(model.mel(batch.states), matches.mel, (3 * shares[0] - 2).clamp(0, 1))
            mel = torch.lerp(mel, exact, (4 * shares[1] - 1.8).clamp(0, 1))
        wanted = target_spectrum(target, STEP)
        with self.runtime.autocast():
            terms = {"flow": model.flow.loss(exact - reference.mean_mel, given)}
            if model.reader:
                terms["pitch"] = pitch_predictor.loss(
                    model.reader(batch.states[0].float()), contour
                )
            if model.attention:
                said = model.attention(keys, centred, contour, model.attention.remember(reference))
                terms["attention"] = (said - exact).abs().mean()
                mel, contour, wanted = map(
                    torch.cat, [(said, mel), (contour, contour), (wanted, wanted)]
                )
            shape = model.decoder.predict(mel, contour)
        made = shape.log_magnitude
        terms |= magnitude_losses(made, wanted) | {"harmonics": harmonics_loss(made, wanted)}
        first = Filter(*(part[:count] for part in shape))
        return self.objective(terms, lambda: model.decoder.render(first), target, step, progress)

    @torch.no_grad()
    def validate(self) -> Validation:
        """Scores the decoder, by reconstruction."""

        def rebuild(states: Tensor, audio: Tensor) -> Tensor:
            speech = self.model.speech(states, audio.to(states.device))
            made: Tensor = self.model.decoder(speech.mel[None], speech.contour[None])
            return made

        return self._held.score(rebuild)

    def export(self, folder: Path) -> None:
        self.model.save(folder, half=self.recipe.half_precision_weights)


def _blurred(outlined: Tensor) -> Tensor:
    """Each cepstral coefficient gains some of the others, in proportion to its own size."""
    spread = outlined.square().mean((1, 2), keepdim=True).sqrt() + 1e-3
    mixing = torch.randn(len(outlined), 1, flow.CEPSTRA, flow.CEPSTRA, device=outlined.device)
    amount = torch.linspace(0.15, 0.8, flow.CEPSTRA, device=outlined.device) / flow.CEPSTRA**0.5
    blurred: Tensor = outlined + (outlined / spread) @ mixing * spread * amount
    return blurred
