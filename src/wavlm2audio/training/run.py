"""Sets up a run from a recipe and a corpus, and hands it to the loop."""

import hashlib
import json
import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from wavlm2audio import encoders, files
from wavlm2audio.config import parse_layers
from wavlm2audio.corpus import manifest
from wavlm2audio.errors import InputError
from wavlm2audio.runtime import Runtime
from wavlm2audio.training import cache, pieces
from wavlm2audio.training.batches import CachedCrops, Crops
from wavlm2audio.training.converter_task import ConverterTask
from wavlm2audio.training.frozen import Frozen
from wavlm2audio.training.loop import Loop, Position
from wavlm2audio.training.recipe import Recipe
from wavlm2audio.training.referenced import ReferencedCrops
from wavlm2audio.training.rolling import RollingCrops
from wavlm2audio.training.run_folder import RunFolder
from wavlm2audio.training.schedule import Schedule
from wavlm2audio.training.speakers import by_speaker
from wavlm2audio.training.start import Start
from wavlm2audio.training.task import Task
from wavlm2audio.training.vocoder_task import VocoderTask

log = logging.getLogger(__name__)

# Shares of a time budget.
_UNMIXING_SHARE = 0.1
_ENCODING_SHARE = 0.27
_CLOSING_SHARE, _CLOSING_SECONDS = 0.02, 5  # For the last validation and save.


@dataclass(frozen=True)
class CachePlace:
    """Where features are kept. Runs on different layers share one cache of all of `layers`."""

    folder: Path
    layers: tuple[int, ...] | None = None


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
    runtime = Runtime.choose(device, recipe.precision)
    world = PartialState(cpu=runtime.device.type == "cpu")
    if world.num_processes > 1:
        runtime = Runtime.choose(str(world.device), recipe.precision)
    clips, held = manifest.hold_out(
        manifest.read_clips(Path(data)), recipe.validation_clips, recipe.seed
    )
    settings = recipe.model_dump(mode="json", exclude={"save_minutes"}) | {
        "data": f"{len(clips)} clips, {_digest([clip.name for clip in clips + held])}",
        "processes": world.num_processes,
    }
    run.check(settings)
    source = encoders.EncoderSource.open(recipe.encoder)
    encoder = source.load(parse_layers(recipe.layers, source.shape.num_hidden_layers))
    config = encoders.describe(encoder, source.name, source.revision)
    settings["encoder_weights"] = config.fingerprint
    corpus = pieces.select(clips, None if recipe.converter else recipe.hours, recipe.seed)
    if recipe.converter:
        corpus = by_speaker(corpus, recipe.hours, recipe.seed)
    if not {clip.speaker for clip in held}.isdisjoint(clip.speaker for clip in clips):
        log.warning("Too few speakers are named, so validation uses the training speakers.")
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        encoder = encoder.to(runtime.device)
        if recipe.converter:
            task: Task = ConverterTask(recipe, Frozen(encoder, runtime), config, held)
        else:
            start = Start(recipe, encoder, config, runtime)
            start.fit_unmixer(corpus, started + _UNMIXING_SHARE * budget)
            task = VocoderTask(start, held)
    world.wait_for_everyone()

    with ExitStack() as stack:
        if world.is_main_process:
            stack.enter_context(run.claim(settings))
            if fork and not run.checkpoint.exists():
                run.copy_progress(fork)
        world.wait_for_everyone()
        place = cache_place or CachePlace(run.path / "cache")
        cached = task.frozen
        if place.layers:
            cached = Frozen(source.load(place.layers).to(runtime.device), runtime)
        deadline = started + _ENCODING_SHARE * budget
        crops = _crops(recipe, corpus, place.folder, cached, task.frozen.names, world, deadline)
        task.prepare(crops)
        per_step = recipe.batch_size * recipe.accumulation * world.num_processes
        left = budget * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS - (time.monotonic() - started)
        schedule = Schedule(recipe, max(1, len(crops) // per_step))
        return Loop(task, crops, schedule, run, world, seconds=left).train(pause_at)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _crops(
    recipe: Recipe,
    corpus: Sequence[pieces.Piece],
    root: Path,
    frozen: Frozen,
    names: Sequence[str],
    world: PartialState,
    deadline: float,
) -> Crops:
    """Crops from a cache, or straight from the audio where a cache would be too large."""
    size = cache.gigabytes(corpus, len(frozen.names), frozen.width)
    if size > recipe.cache_gigabytes:
        if recipe.converter:
            raise InputError(f"The cache needs {size:.1f} GB: raise cache_gigabytes or set hours.")
        if not recipe.minutes or not recipe.cache_gigabytes:
            return RollingCrops(corpus, frozen, recipe, world.process_index, world.num_processes)
        corpus = corpus[: max(1, int(len(corpus) * recipe.cache_gigabytes / size))]
    contents = [(p.clip.name, p.start, p.clip.path.stat().st_size) for p in corpus]
    identity = encoders.describe(frozen.encoder, "").fingerprint, frozen.names
    folder = root / _digest([identity, contents, recipe.augmented, recipe.seed])
    complete = folder / "pieces.txt"
    world.wait_for_everyone()
    if not complete.exists():
        writer = cache.CacheWriter(folder, corpus, frozen, recipe)
        writer.build(rank=world.process_index, processes=world.num_processes, deadline=deadline)
    world.wait_for_everyone()
    if world.is_main_process and not complete.exists():
        files.write_text(complete, str(cache.covered(folder, len(corpus))))
    world.wait_for_everyone()
    reader = cache.CacheReader(folder, int(complete.read_text()))
    if recipe.converter:
        return ReferencedCrops(reader, names, recipe, corpus)
    return CachedCrops(reader, names, recipe)
