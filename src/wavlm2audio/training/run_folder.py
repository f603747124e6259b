"""A run on disk: its settings, checkpoint, log and curves."""

import io
import json
import math
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from wavlm2audio.corpus.clips import Clip, read_clips, table_of
from wavlm2audio.dsp.mel import log_mel
from wavlm2audio.dsp.waveform import RATE
from wavlm2audio.errors import InputError
from wavlm2audio.storage import folders, writing
from wavlm2audio.storage.formats import check_version, reading
from wavlm2audio.storage.tensors import read_tensors
from wavlm2audio.training.recipe import Recipe, load_recipe, recipe_names, validated
from wavlm2audio.training.tasks.validation import Validation

RUN_FORMAT = 2
# What format 1 read from a folder.
_FIRST_SUFFIXES = (
    ".wav .flac .mp3 .ogg .opus .m4a .webm .wave .w64 .aif .aiff .aifc "
    ".au .caf .sph .oga .aac .mp4 .mov .3gp .amr .mka .weba .wma"
)
_FREE = ("precision", "save_minutes", "workers", "features")  # These may change within a run.
_JOB = {"encoder", "layers", "init", "model.generator.kind"}


def _leaves(settings: BaseModel, prefix: str = "") -> set[tuple[str, object]]:
    """Each setting under its dotted name."""
    leaves: set[tuple[str, object]] = set()
    for name, value in settings:
        nested = isinstance(value, BaseModel)
        leaves |= _leaves(value, f"{prefix}{name}.") if nested else {(prefix + name, value)}
    return leaves


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """A setting that is newer than the run has the default that it ran with."""
    for name in filter(new.__contains__, old):
        if isinstance(old[name], dict) and isinstance(new[name], dict):
            yield from _changes(old[name], new[name], f"{prefix}{name}.")
        elif old[name] != new[name]:
            yield f"{prefix}{name} was {old[name]!r} and is now {new[name]!r}"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model"
        self.checkpoint = path / "checkpoint.pt"
        self.log = path / "log.jsonl"
        self._settings = path / "run.json"

    def as_begun(self, recipe: Recipe) -> Recipe:
        """A run of an earlier release keeps its settings if only bundled recipes have changed."""
        if not self._settings.exists() or (stored := self.settings())["format"] == RUN_FORMAT:
            return recipe
        own = {name: stored[name] for name in stored.keys() & type(recipe).model_fields.keys()}
        own["converter"] = stored.get("converter")
        begun = validated(own | recipe.model_dump(include=set(_FREE)), self.path)
        bundled = {leaf for name in recipe_names() for leaf in _leaves(load_recipe(name))}
        changed = _leaves(recipe) - _leaves(begun)
        same_job = type(begun) is type(recipe) and _JOB.isdisjoint(name for name, _ in changed)
        return begun if same_job and changed <= bundled else recipe

    def clips(self, data: Path) -> list[Clip]:
        """A run of format 1 goes on with each folder as a speaker, whatever the layout."""
        first = self._settings.exists() and self.settings()["format"] == 1
        if not first or table_of(data) or not data.is_dir():
            return read_clips(data)
        names = (name for _, name in folders.gather([data], _FIRST_SUFFIXES.split()).pairs)
        return [Clip(data / name, name.as_posix(), name.parent.as_posix()) for name in names]

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuses a folder that holds anything but a run with these settings."""
        if not self._settings.exists():
            writing.require_empty(self.path, "a training run")
            return
        stored = {"converter": None} | self.settings()
        wanted = {"converter": None} | {k: v for k, v in settings.items() if k not in _FREE}
        if changes := list(_changes(stored, wanted)):
            raise InputError(
                f"{self.path} holds a run with other settings: {'; '.join(changes)}. "
                f"Choose another folder. To go on from its weights, add --init {self.model}."
            )

    def settings(self) -> dict[str, Any]:
        with reading(self._settings, "a run's settings"):
            stored = dict(json.loads(self._settings.read_bytes()))
            check_version(self.path, stored["format"], RUN_FORMAT)
        return stored

    @contextmanager
    def claim(self, settings: Mapping[str, Any]) -> Iterator[None]:
        with writing.exclusive(self.path):
            self.check(settings)
            if not self._settings.exists():
                text = json.dumps({"format": RUN_FORMAT, **settings}, indent=2)
                writing.write_text(self._settings, text + "\n")
            yield

    def copy_progress(self, other: "RunFolder") -> None:
        shutil.copytree(other.model, self.model, dirs_exist_ok=True)
        for source, target in ((other.log, self.log), (other.checkpoint, self.checkpoint)):
            with writing.atomic(target) as scratch:
                shutil.copyfile(source, scratch)

    def save(self, state: Mapping[str, Any]) -> None:
        torch.save(state, buffer := io.BytesIO())  # On a file, it would garble a full disk's error.
        with writing.atomic(self.checkpoint, durable=True) as scratch:
            scratch.write_bytes(buffer.getbuffer())

    def load(self) -> dict[str, Any]:
        if not self.checkpoint.exists():
            return {}
        with reading(self.checkpoint, "a checkpoint"):
            return dict(read_tensors(self.checkpoint))


class Logbook:
    """Appends to log.jsonl and TensorBoard, after dropping what a killed run wrote past `step`."""

    def __init__(self, run: RunFolder, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with run.log.open("a+b") as file:
            file.seek(0)
            file.truncate(sum(len(line) for _, line in zip(range(step), file, strict=False)))
        self._file = run.log.open("a", encoding="utf-8", buffering=1)
        self._board: Any = SummaryWriter(str(run.path / "tensorboard"), purge_step=step + 1)  # type: ignore[no-untyped-call]

    def record(
        self, step: int, seconds: float, values: dict[str, float], validation: Validation | None
    ) -> None:
        scalars = {f"train/{name}": value for name, value in values.items()}
        line: dict[str, Any] = {"step": step, "time": round(seconds, 3), **_json_safe(values)}
        if validation:
            line["validation"] = _json_safe(validation.scores)
            scalars |= {f"validation/{name}": v for name, v in validation.scores.items()}
            scalars |= {f"fusion/{name}": v for name, v in validation.weights.items()}
            for name, samples in validation.audio.items():
                self._board.add_audio(name, samples.clip(-1, 1), step, RATE)
                picture = (log_mel(torch.tensor(samples)).T.flip(0) / 11.5 + 1).clamp(0, 1)
                self._board.add_image(name + "_spectrogram", picture, step, dataformats="HW")
        self._file.write(json.dumps(line) + "\n")
        for name, value in scalars.items():
            self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._file.close()
        self._board.close()


def _json_safe(values: Mapping[str, float]) -> dict[str, float | None]:
    return {name: value if math.isfinite(value) else None for name, value in values.items()}
