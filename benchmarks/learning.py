"""How much speech a training step learns from in a second, by where its crops come from."""

import json
from pathlib import Path

from benchmarks import common
from wavlm2audio.training.data.pieces import RATES
from wavlm2audio.training.recipe import load_recipe
from wavlm2audio.training.run import train

_STEPS, _WARMING_STEPS = 16, 6
_SHORT_RUN = {
    "steps": _STEPS,
    "output_losses_from": 1,
    "validation_clips": 2,
    "buffer_minutes": 0.5,
    "init": "fidelity",
}
_SOURCES: dict[str, dict[str, float]] = {
    "A cache": {"cache_gigabytes": 40},
    "Each second encoded for one use": {"reuse": 1},
    "The rolling buffer, with `reuse` 3": {"reuse": 3},
    "The rolling buffer, with `reuse` 7": {"reuse": 7},
}


def learning(scratch: Path) -> None:
    corpus, rows = common.write_clips(scratch / "corpus", common.clips(40)), []
    for index, (name, settings) in enumerate(_SOURCES.items()):
        recipe, run = load_recipe("fidelity", _SHORT_RUN | settings), scratch / str(index)
        train(recipe, corpus, run)
        times = [json.loads(line)["time"] for line in (run / "log.jsonl").read_text().splitlines()]
        learned = (_STEPS - _WARMING_STEPS) * recipe.batch_size * recipe.crop_frames / RATES.frames
        rows.append([name, learned / (times[-1] - times[_WARMING_STEPS - 1])])
    common.table("Training `fidelity`", ["Crops from", "Seconds learned in a second"], rows)
