"""A decoder for any features within a time limit, starting from bundled weights."""

import math
import shutil
from pathlib import Path

from wavlm2audio.errors import InputError
from wavlm2audio.model.config import ModelConfig
from wavlm2audio.storage import models, writing
from wavlm2audio.storage.encoders import EncoderSource
from wavlm2audio.training.loop import Position
from wavlm2audio.training.recipe import Recipe, VocoderRecipe
from wavlm2audio.training.run import train

_RUN = ".fit"
_CARD = """---
library_name: wavlm2audio
tags: [vocoder]
---

A wavlm2audio decoder for {subject}, fitted in {steps} steps from `{init}`.

Validation, on speech kept out of the fit: {scores}.

    wavlm2audio {command} -o speech-out.wav --model THIS_FOLDER_OR_HUB_ID

Before sharing it, add your data's licence and credits, and those in the card of `{init}`.
"""


def _keeps_the_phase(recipe: VocoderRecipe) -> bool:
    """Layer 0 of an encoder like WavLM does, and so the pitch too."""
    lowest = recipe.layers == "0" and not (recipe.units or recipe.features)
    return lowest and EncoderSource.open(recipe.encoder).shape is not None


def fit(
    recipe: Recipe,
    data: Path | str,
    output: Path | str,
    *,
    device: str = "auto",
    started: float | None = None,
) -> Position:
    """Writes a model to `output`. Until it ends, a hidden run in there lets it be resumed."""
    output = Path(output)
    if not (recipe.minutes and isinstance(recipe, VocoderRecipe)):
        raise InputError("fit needs a vocoder's recipe, and a number of minutes.")
    if not (output / _RUN).exists():
        writing.require_empty(output, "an unfinished fit")
    sized: dict[str, object] = {
        "init": recipe.init or "latent",
        "hours": recipe.hours or recipe.minutes,  # More than there is time to encode.
        "validation_clips": min(recipe.validation_clips, math.ceil(3 * recipe.minutes)),
    }
    if _keeps_the_phase(recipe):
        generator = recipe.model.generator.model_copy(update={"pitch": False})
        sized["model"] = recipe.model.model_copy(update={"generator": generator})
        sized["init"] = recipe.init or "fidelity"
    recipe = recipe.model_copy(update=sized)
    position = train(recipe, data, output / _RUN, device=device, started=started)
    for name in (models.WEIGHTS, models.CONFIG):
        with writing.atomic(output / name, durable=True) as scratch:
            shutil.copyfile(output / _RUN / "model" / name, scratch)
    config = ModelConfig.model_validate_json((output / models.CONFIG).read_bytes())
    card = _CARD.format(
        subject=config.subject,
        command="reconstruct speech.wav" if config.encoder else "decode features.npy",
        steps=position.step,
        init=recipe.init,
        scores=position.summary,
    )
    writing.write_text(output / "README.md", card)
    shutil.rmtree(output / _RUN)
    return position
