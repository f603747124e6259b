"""A decoder for any encoder and layers within a time limit, starting from bundled weights."""

import math
import shutil
from pathlib import Path

from wavlm2audio.errors import InputError
from wavlm2audio.model.config import ModelConfig
from wavlm2audio.storage import models, writing
from wavlm2audio.training.loop import Position
from wavlm2audio.training.recipe import Recipe, VocoderRecipe
from wavlm2audio.training.run import train

_RUN = ".fit"
_CARD = """---
library_name: wavlm2audio
tags: [vocoder]
---

A wavlm2audio decoder for `{encoder}`, fitted in {steps} steps from `{init}`.

Validation, on speech kept out of the fit: {scores}.

    wavlm2audio reconstruct speech.wav -o rebuilt.wav --model THIS_FOLDER_OR_HUB_ID

Before sharing it, add your data's licence and credits, and those in the card of `{init}`.
"""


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
    sized = {
        "init": recipe.init or ("fidelity" if recipe.layers == "0" else "latent"),
        "hours": recipe.hours or recipe.minutes,  # More than there is time to encode.
        "validation_clips": min(recipe.validation_clips, math.ceil(3 * recipe.minutes)),
    }
    recipe = recipe.model_copy(update=sized)
    position = train(recipe, data, output / _RUN, device=device, started=started)
    for name in (models.WEIGHTS, models.CONFIG):
        with writing.atomic(output / name, durable=True) as scratch:
            shutil.copyfile(output / _RUN / "model" / name, scratch)
    config = ModelConfig.model_validate_json((output / models.CONFIG).read_bytes())
    card = _CARD.format(
        encoder=config.encoder, steps=position.step, init=recipe.init, scores=position.summary
    )
    writing.write_text(output / "README.md", card)
    shutil.rmtree(output / _RUN)
    return position
