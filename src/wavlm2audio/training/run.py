"""Sets up a run from a recipe and a corpus, and hands it to the loop."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import broadcast

from wavlm2audio.corpus.clips import hold_out
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.storage.records import digest
from wavlm2audio.training.data.sources import CachePlace, Source
from wavlm2audio.training.loop import Loop, Position
from wavlm2audio.training.recipe import (
    CACHE_GIGABYTES,
    ConverterRecipe,
    HighBandRecipe,
    Recipe,
    VocoderRecipe,
)
from wavlm2audio.training.run_folder import RunFolder
from wavlm2audio.training.schedule import Schedule
from wavlm2audio.training.tasks.arrays import ArraysTask
from wavlm2audio.training.tasks.base import Task
from wavlm2audio.training.tasks.converter import ConverterTask
from wavlm2audio.training.tasks.high_band import HighBandTask
from wavlm2audio.training.tasks.vocoder import VocoderTask

log = logging.getLogger(__name__)

_TASKS: dict[type[Recipe], Callable[[Any, Runtime, Path | None], Task]] = {
    VocoderRecipe: VocoderTask,
    ConverterRecipe: ConverterTask,
    HighBandRecipe: HighBandTask,
}
# Shares of a time budget.
_FITTING_SHARE = 0.1
_ENCODING_SHARE = 0.27
_CLOSING_SHARE, _CLOSING_SECONDS = 0.035, 5  # For the last validation and save.


def train(
    recipe: Recipe,
    data: Path | str,
    output: Path | str,
    *,
    device: str = "auto",
    cache_place: CachePlace | None = None,
    pause_at: int | None = None,
    fork: RunFolder | None = None,
    started: float | None = None,
) -> Position:
    """Trains, or continues the run in `output`. A time budget counts from `started`.

    A new run may `fork` from the checkpoint of another.
    """
    started = started or time.monotonic()
    budget = 60 * recipe.minutes if recipe.minutes else math.inf
    run = RunFolder(Path(output))
    if cache_place and not recipe.cache_gigabytes:
        recipe = recipe.model_copy(update={"cache_gigabytes": CACHE_GIGABYTES})
    recipe = run.as_begun(recipe)
    runtime = Runtime.choose(device, recipe.precision)
    world = PartialState(cpu=runtime.device.type == "cpu")
    clips, held = hold_out(run.clips(Path(data)), recipe.validation_clips, recipe.seed)
    settings = recipe.model_dump(mode="json") | {
        "data": f"{len(clips)} clips, {digest([clip.name for clip in clips + held])}",
        "processes": world.num_processes,
    }
    run.check(settings)
    if not {clip.speaker for clip in held}.isdisjoint(clip.speaker for clip in clips):
        log.warning("Too few speakers are named, so validation uses the training speakers.")
    origin = fork if fork and not run.checkpoint.exists() else run
    saved = origin.load()
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        resumed = origin.model if saved else None
        task: Task
        if isinstance(recipe, VocoderRecipe) and recipe.features:
            task = ArraysTask(recipe, runtime, resumed, clips, held)
        else:
            task = _TASKS[type(recipe)](recipe, runtime, resumed)
    settings |= task.identity()
    pieces, trainables = task.select(clips), task.objective.trainables
    for name in trainables.keys() & saved["parts"].keys() if saved else ():
        trainables[name].load_state_dict(saved["parts"][name])
    task.initialise(pieces, started + _FITTING_SHARE * budget)
    _agree_on_weights(task, world)
    task.hold_out(held)

    with ExitStack() as stack:
        if world.is_main_process:
            stack.enter_context(run.claim(settings))
            if origin is not run:
                run.copy_progress(origin)
        world.wait_for_everyone()
        place = cache_place or CachePlace(run.path / "cache")
        deadline = started + _ENCODING_SHARE * budget
        crops = task.crops(Source(recipe, pieces, place, world, deadline))
        task.prepare(crops)
        _agree_on_weights(task, world)
        per_step = recipe.batch_size * recipe.accumulation * world.num_processes
        left = budget * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS - (time.monotonic() - started)
        schedule = Schedule(recipe, max(1, len(crops) // per_step))
        position = Position(**saved["position"]) if saved else Position(budget=left)
        return Loop(task, crops, schedule, run, world, position).train(pause_at)


def _agree_on_weights(task: Task, world: PartialState) -> None:
    """Each process has fitted them to its own share of the speech, or within its own time."""
    for trainable in task.objective.trainables.values() if world.num_processes > 1 else ():
        broadcast(list(trainable.module.state_dict().values()))
