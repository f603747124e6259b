"""Training the converter: its pitch predictor, its decoder and its flow, on the same batches."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.conversion import flow, pitch_predictor, space
from wavlm2audio.conversion.model import ConverterModel
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.corpus.clips import Clip
from wavlm2audio.dsp import pitch
from wavlm2audio.dsp.waveform import STEP
from wavlm2audio.errors import InputError
from wavlm2audio.generators.losses import magnitude_losses, target_spectrum
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.config import ConverterConfig, parse_layers
from wavlm2audio.storage import encoders
from wavlm2audio.storage.encoders import EncoderSource
from wavlm2audio.training.data import pieces
from wavlm2audio.training.data.batches import Batch, Crops
from wavlm2audio.training.data.extractor import Extractor
from wavlm2audio.training.data.referenced import ReferencedCrops
from wavlm2audio.training.data.sources import Source
from wavlm2audio.training.data.speakers import by_speaker
from wavlm2audio.training.losses.objective import Objective
from wavlm2audio.training.recipe import ConverterRecipe
from wavlm2audio.training.tasks.base import Task
from wavlm2audio.training.tasks.validation import Validation, ValidationSet

_SPACE_FRAMES = 50_000
_WARPS = [round(0.92 + 0.02 * step, 2) for step in range(9)]


class ConverterTask(Task):
    def __init__(
        self, recipe: ConverterRecipe, source: EncoderSource, runtime: Runtime, resumed: Path | None
    ) -> None:
        self.recipe, self.runtime, self._start = recipe, runtime, resumed or recipe.init
        self.encoder = source.load(parse_layers(recipe.layers, source.shape.num_hidden_layers))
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

    def crops(self, source: Source, own: Extractor) -> Crops:
        if (size := source.gigabytes) > self.recipe.cache_gigabytes:
            raise InputError(f"The cache needs {size:.1f} GB: raise cache_gigabytes or set hours.")
        return ReferencedCrops(source.cached(), own.names, self.recipe, source.pieces)

    def prepare(self, crops: Crops) -> None:
        if not self._start:
            batches = list(crops.sample(_SPACE_FRAMES))
            states = torch.cat([batch.states for batch in batches], 1)
            audio = torch.cat([batch.audio for batch in batches])
            self.model.fit_space(
                states.to(self.runtime.device), audio.to(self.runtime.device).float()
            )

    @torch.no_grad()
    def _examples(self, batch: Batch, contour: Tensor) -> tuple[Tensor, ...]:
        """Each crop's mel frames, matched frames, flow's conditions, and speaker's mean."""
        model, device = self.model, self.runtime.device
        wholes, targets = (
            [model.speech(states.to(device), contour[0, :0]) for states in side]
            for side in zip(*batch.contexts, strict=True)
        )
        rows = []
        for index, states in enumerate(batch.states.unbind(1)):
            whole, target = wholes[index], targets[index]
            # Another microphone or room is not part of what the flow should invent.
            target = replace(target, mel=target.mel + whole.mean_mel - target.mean_mel)
            source = model.speech(states, contour[index])
            queries, outlined = _disguised(source, whole, targets[index - 1])
            matches = target.match(queries)
            given = flow.conditions(outlined, contour[index], target, matches)
            rows.append((source.mel, matches.mel, given, target.mean_mel[None]))
        return tuple(map(torch.stack, zip(*rows, strict=True)))

    def losses(
        self, batch: Batch, step: int, progress: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        model = self.model
        target, states = batch.audio, batch.states
        contour = pitch.track(target)
        own, matched, given, mean = self._examples(batch, contour)
        exact = space.log_mel_frames(target) - model.mean_spectrum
        with torch.no_grad():
            # The decoder meets what each method gives it: generated, mapped and matched frames.
            shares = torch.rand(2, len(target), 1, 1).to(exact)
            mel = torch.lerp(own, matched, (3 * shares[0] - 1.5).clamp(0, 1))
            mel = torch.lerp(mel, exact, (4 * shares[1] - 1.8).clamp(0, 1))
        with self.runtime.autocast():
            shape = model.decoder.predict(mel, contour)
            terms = {
                "pitch": pitch_predictor.loss(model.reader(states[0].float()), contour),
                "flow": model.flow.loss(exact - mean, given),
            }
        terms |= magnitude_losses(shape.log_magnitude, target_spectrum(target, STEP))
        return self.objective(terms, lambda: model.decoder.render(shape), target, step, progress)

    @torch.no_grad()
    def validate(self, clips: ValidationSet) -> Validation:
        """Scores the decoder and the pitch predictor, by reconstruction."""

        def rebuild(states: Tensor, _: Tensor) -> Tensor:
            speech = self.model.speech(states)
            made: Tensor = self.model.decoder(speech.mel[None], speech.contour[None])
            return made

        return clips.score(rebuild)

    def export(self, folder: Path) -> None:
        self.model.save(folder, half=self.recipe.half_precision_weights)


def _disguised(source: Speech, whole: Speech, stranger: Speech) -> tuple[Tensor, Tensor]:
    """The keys and outline that the source might have had from another speaker.

    Nobody else says the same words in the corpus, so its own would give the voice away.
    """
    keys = whole.as_keys(source.content)
    matches = stranger.match(keys)
    queries = functional.normalize(keys + stranger.keys[matches.places].mean(1), dim=-1)
    borrowed = matches.mel - stranger.mean_mel
    mel = torch.lerp(source.mel - whole.mean_mel, borrowed, 0.35 * float(torch.rand(())))
    warp = space.warp(_WARPS[int(torch.randint(len(_WARPS), ()))])
    outlined = flow.outline(space.on_bands(mel, warp))
    # Each ripple gains some of the others, in proportion to its own size.
    spread = outlined.square().mean((0, 1)).sqrt() + 1e-3
    mixing = torch.randn(flow.CEPSTRA, flow.CEPSTRA).to(outlined) / flow.CEPSTRA**0.5
    amount = torch.linspace(0.15, 0.8, flow.CEPSTRA).to(outlined)
    return queries, outlined + (outlined / spread) @ mixing * spread * amount
