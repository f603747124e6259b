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

from wavlm2audio import files
from wavlm2audio.audio import RATE
from wavlm2audio.encoders import read_tensors, reading_weights
from wavlm2audio.errors import InputError
from wavlm2audio.nn.spectra import log_mel
from wavlm2audio.training.task import Validation

RUN_FORMAT = 1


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

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuses a folder that holds anything but a run with these settings."""
        if not self._settings.exists():
            files.require_empty(self.path, "a training run")
            return
        stored = self.settings()
        if stored.pop("format", None) != RUN_FORMAT:
            raise InputError(f"{self.path} is from a newer release. Upgrade wavlm2audio.")
        if changes := list(_changes(stored, settings)):
            raise InputError(
                f"{self.path} holds a run with other settings: {'; '.join(changes)}. "
                f"Choose another folder. To go on from its weights, add --init {self.model}."
            )

    def settings(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._settings.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._settings} is damaged: {error}") from error

    @contextmanager
    def claim(self, settings: Mapping[str, Any]) -> Iterator[None]:
        with files.exclusive(self.path):
            self.check(settings)
            if not self._settings.exists():
                text = json.dumps({"format": RUN_FORMAT, **settings}, indent=2)
                files.write_text(self._settings, text + "\n")
            yield

    def copy_progress(self, other: "RunFolder") -> None:
        for source, target in ((other.log, self.log), (other.checkpoint, self.checkpoint)):
            with files.atomic(target) as scratch:
                shutil.copyfile(source, scratch)

    def save(self, state: Mapping[str, Any]) -> None:
        torch.save(state, buffer := io.BytesIO())  # On a file, it would garble a full disk's error.
        with files.atomic(self.checkpoint, durable=True) as scratch:
            scratch.write_bytes(buffer.getbuffer())

    def load(self) -> dict[str, Any] | None:
        if not self.checkpoint.exists():
            return None
        with reading_weights(self.checkpoint):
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
