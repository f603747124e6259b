"""Training the converter: its pitch reader, its decoder and its flow, on the same batches."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.config import ConverterConfig, EncoderConfig
from wavlm2audio.conversion import flow, space
from wavlm2audio.conversion.model import ConverterModel
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.corpus.manifest import Clip
from wavlm2audio.errors import InputError
from wavlm2audio.nn import pitch
from wavlm2audio.training import pitch_labels
from wavlm2audio.training.batches import Batch, Crops
from wavlm2audio.training.frozen import Frozen
from wavlm2audio.training.held_out import HeldOut
from wavlm2audio.training.objective import Objective
from wavlm2audio.training.recipe import Recipe
from wavlm2audio.training.spectral_losses import magnitude_losses, spectrum
from wavlm2audio.training.task import Part, Task, Validation

_SPACE_FRAMES = 50_000
_WARPS = [round(0.92 + 0.02 * step, 2) for step in range(9)]


class ConverterTask(Task):
    def __init__(
        self, recipe: Recipe, frozen: Frozen, reads: EncoderConfig, held: Sequence[Clip]
    ) -> None:
        assert recipe.converter
        self.recipe, self.frozen, self.runtime = recipe, frozen, frozen.runtime
        if len(reads.layers) < 2:
            raise InputError("A converter needs low layers to copy and one to match, like 0,2,4.")
        config = ConverterConfig(encoder=reads, **recipe.converter.model_dump())
        model = ConverterModel.load(recipe.init) if recipe.init else ConverterModel(config)
        if not model.config.encoder.gives(reads):
            raise InputError(f"{recipe.init} reads {model.config.encoder}, not {reads}.")
        trust = {"half_trusted": config.half_trusted}  # Unlike the sizes, it is not in the weights.
        model.config = model.config.model_copy(update=trust)
        self.model = model
        rate, muon = recipe.learning_rate, recipe.optimiser == "muon"
        self.objective = Objective("converter", recipe, self.runtime)
        self.settled_from = self.objective.settled_from
        self.parts = {"converter": Part(model, recipe, self.runtime, rate=rate, muon=muon)}
        self.parts |= self.objective.parts
        self._held = HeldOut(held, frozen)

    def prepare(self, crops: Crops) -> None:
        if not self.recipe.init:
            batches = list(crops.sample(_SPACE_FRAMES))
            states = torch.cat([batch.states for batch in batches], 1)
            audio = torch.cat([batch.audio for batch in batches])
            self.model.fit_space(
                states.to(self.runtime.device), audio.to(self.runtime.device).float()
            )

    @torch.no_grad()
    def _examples(self, batch: Batch, contour: Tensor) -> tuple[Tensor, ...]:
        """Each crop's sound, matched frames, flow's conditions, and speaker's mean sound."""
        model, device = self.model, self.runtime.device
        wholes, targets = (
            [model.speech(states.to(device), contour[0, :0]) for states in side]
            for side in zip(*batch.contexts, strict=True)
        )
        rows = []
        for index, states in enumerate(batch.states.unbind(1)):
            whole, target = wholes[index], targets[index]
            # Another microphone or room is not part of what the flow should invent.
            target = replace(target, sound=target.sound + whole.mean_sound - target.mean_sound)
            source = model.speech(states, contour[index])
            queries, outlined = _disguised(source, whole, targets[index - 1])
            matches = target.match(queries)
            given = flow.conditions(outlined, contour[index], target, matches)
            rows.append((source.sound, matches.sound, given, target.mean_sound[None]))
        return tuple(map(torch.stack, zip(*rows, strict=True)))

    def losses(
        self, batch: Batch, step: int, progress: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        model = self.model
        target, states = batch.audio.to(self.runtime.device).float(), batch.states
        contour = pitch_labels.track(target)
        own, matched, given, mean = self._examples(batch, contour)
        exact = space.spectrum(target) - model.mean_spectrum
        with torch.no_grad():
            # The decoder meets what each method gives it: generated, mapped and matched frames.
            shares = torch.rand(2, len(target), 1, 1).to(exact)
            sound = torch.lerp(own, matched, (3 * shares[0] - 1.5).clamp(0, 1))
            sound = torch.lerp(sound, exact, (4 * shares[1] - 1.8).clamp(0, 1))
        with self.runtime.autocast():
            shape = model.decoder.predict(sound, contour)
            terms = {
                "pitch": pitch.loss(model.reader(states[0].float()), contour),
                "flow": model.flow.loss(exact - mean, given),
            }
        terms |= magnitude_losses(shape.log_magnitude, spectrum(target))
        return self.objective(terms, lambda: model.decoder.render(shape), target, step, progress)

    @torch.no_grad()
    def validate(self) -> Validation:
        """Scores the decoder and the pitch reader, by reconstruction."""

        def rebuild(states: Tensor, _: int) -> Tensor:
            speech = self.model.speech(states[:, 0])
            made: Tensor = self.model.decoder(speech.sound[None], speech.contour[None])
            return made

        return self._held.score(self.model, rebuild)

    def export(self, folder: Path) -> None:
        self.model.save(folder, half=self.recipe.half_precision_weights)


def _disguised(source: Speech, whole: Speech, stranger: Speech) -> tuple[Tensor, Tensor]:
    """The keys and outline that the source might have had from another speaker.

    Nobody else says the same words in the corpus, so its own would give the voice away.
    """
    keys = whole.as_keys(source.content)
    matches = stranger.match(keys)
    queries = functional.normalize(keys + stranger.keys[matches.places].mean(1), dim=-1)
    borrowed = matches.sound - stranger.mean_sound
    sound = torch.lerp(source.sound - whole.mean_sound, borrowed, 0.35 * float(torch.rand(())))
    warp = space.warp(_WARPS[int(torch.randint(len(_WARPS), ()))])
    outlined = flow.outline(space.on_bands(sound, warp))
    # Each ripple gains some of the others, in proportion to its own size.
    spread = outlined.square().mean((0, 1)).sqrt() + 1e-3
    mixing = torch.randn(flow.RIPPLES, flow.RIPPLES).to(outlined) / flow.RIPPLES**0.5
    amount = torch.linspace(0.15, 0.8, flow.RIPPLES).to(outlined)
    return queries, outlined + (outlined / spread) @ mixing * spread * amount
