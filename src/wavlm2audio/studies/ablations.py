"""The paper's two studies: which layers matter, and whether discriminators do."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wavlm2audio.corpus.clips import hold_out, read_clips
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation import scoring
from wavlm2audio.evaluation.measures import Options
from wavlm2audio.evaluation.results import Results
from wavlm2audio.model.config import parse_layers
from wavlm2audio.storage import writing
from wavlm2audio.storage.encoders import EncoderSource
from wavlm2audio.training.data.sources import CachePlace
from wavlm2audio.training.recipe import Recipe, VocoderRecipe
from wavlm2audio.training.run import train
from wavlm2audio.training.run_folder import RunFolder
from wavlm2audio.vocoder import Vocoder

log = logging.getLogger(__name__)

_MARKER = ".study"


@dataclass(frozen=True)
class Study:
    recipe: Recipe
    data: Path
    output: Path
    options: Options
    test: Path | None = None  # Without it, the validation speakers are scored.
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.recipe.minutes:
            raise InputError("A study needs equal budgets: give --steps, and --set minutes=null.")
        if not (self.output / _MARKER).exists():
            writing.require_empty(self.output, "a study")

    def layers(
        self, last: Sequence[int], single: Sequence[int], averaged: Sequence[int]
    ) -> Results:
        """One model for each learned fusion of the last N, single layer and plain average."""
        if not isinstance(self.recipe, VocoderRecipe):
            raise InputError("The layer study needs a vocoder's recipe.")
        depth = EncoderSource.open(self.recipe.encoder).depth
        choices = {f"last-{n}": (f"last:{n}", "learned") for n in last}
        choices |= {f"average-{n}": (f"last:{n}", "average") for n in averaged}
        choices |= {f"layer-{n}": (str(n), "learned") for n in single}
        if not choices:
            raise InputError("Choose some layers to compare.")
        needed = parse_layers(",".join(layers for layers, _ in choices.values()), depth)
        originals, place = self._begin(), CachePlace(self.output / "cache", needed)
        for name, (layers, fusion) in choices.items():
            model = self.recipe.model.model_copy(update={"fusion": fusion})
            # Unmixing exists for layer 0 alone, and would favour it.
            changes = {"layers": layers, "layers_from_init": False, "unmix_stages": 0}
            self._train(name, place, {"model": model, **changes})
        return self._score(list(choices), originals)

    def gan(self) -> Results:
        """Two models that share their warm-up, and differ only in the discriminators after it."""
        recipe = self.recipe
        if not (recipe.discriminators and recipe.losses.adversarial):
            raise InputError(
                "The recipe has no discriminators. Add, for example: --set warmup_steps=N "
                "--set 'discriminators=[spectrogram]' --set losses.adversarial=0.02 "
                "--set losses.feature_matching=0.1"
            )
        if recipe.steps and recipe.warmup_steps >= recipe.steps:
            raise InputError(
                "The warm-up would take every step. Lower it with --set warmup_steps=N."
            )
        originals, place = self._begin(), CachePlace(self.output / "cache")
        # Early stopping is off, because it would give the two unequal budgets.
        arms: dict[str, dict[str, Any]] = {
            "without-gan": {"discriminators": (), "patience": None},
            "with-gan": {"patience": None},
        }
        shared = RunFolder(self.output / "warm-up")
        if recipe.warmup_steps:
            self._train("warm-up", place, arms["without-gan"], pause_at=recipe.warmup_steps)
        for name, changes in arms.items():
            self._train(name, place, changes, fork=shared if recipe.warmup_steps else None)
        return self._score(list(arms), originals)

    def _begin(self) -> dict[str, Path]:
        """The clips to score, found before any training so that a mistake costs nothing."""
        clips = read_clips(self.data)
        held = hold_out(clips, self.recipe.validation_clips, self.recipe.seed)[1]
        originals = {c.name: c.path for c in (read_clips(self.test) if self.test else held)}
        writing.write_text(self.output / _MARKER, "")
        return originals

    def _train(self, name: str, place: CachePlace, changes: Mapping[str, Any], **how: Any) -> None:
        log.info("Training %s", name)
        recipe = self.recipe.model_copy(update=changes)
        train(recipe, self.data, self.output / name, device=self.device, cache_place=place, **how)

    def _score(self, names: list[str], originals: Mapping[str, Path]) -> Results:
        systems, weights = {}, {}
        with tempfile.TemporaryDirectory() as scratch:
            for name in names:
                vocoder = Vocoder.load(
                    self.output / name, device=self.device, precision=self.recipe.precision
                )
                origin = vocoder.origin
                weights[name] = dict(zip(origin.encoder.layers, origin.weights, strict=True))
                systems[name] = scoring.reconstruct_all(vocoder, originals, Path(scratch, name))
            clips, _ = scoring.score_all(originals, systems, self.options, {})
        about = {"recipe": self.recipe.model_dump(mode="json"), "fusion_weights": weights}
        results = Results(self.options, names, clips, about=about)
        results.write_json(self.output / "results.json")
        results.write_csv(self.output / "results.csv")
        return results
