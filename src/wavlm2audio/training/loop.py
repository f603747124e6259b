"""The one training loop, for any task and any number of processes."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field

import torch
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from wavlm2audio import progress
from wavlm2audio.errors import InputError
from wavlm2audio.training.data.batches import Batch, Crops
from wavlm2audio.training.run_folder import Logbook, RunFolder
from wavlm2audio.training.schedule import Schedule
from wavlm2audio.training.tasks.base import Task
from wavlm2audio.training.tasks.validation import Validation
from wavlm2audio.training.trainable import Trainable

_MAX_SKIPPED = 100


@dataclass
class Position:
    """Where a run stands."""

    step: int = 0
    seconds: float = 0
    budget: float = math.inf  # The seconds that a time limit leaves for the steps themselves.
    best_loss: float = math.inf
    stale: int = 0  # Validations since the best one.
    skipped: int = 0  # Steps in a row with a gradient that was not finite.
    finished: bool = False
    scores: dict[str, float] = field(default_factory=dict)  # Those of the exported model.

    @property
    def summary(self) -> str:
        names = {"mel": "log-mel L1", "pesq": "PESQ", "stoi": "STOI"}
        cases = "", " with pitch", " when hard"
        names = {n + c.replace(" ", "_"): label + c for n, label in names.items() for c in cases}
        return ", ".join(
            f"{names.get(name, name)} {value:.3f}" for name, value in self.scores.items()
        )


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM, so that the step can end and be saved, then delivers them."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (numbers if threading.current_thread() is threading.main_thread() else ())
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise SystemExit(128 + received[0])  # A shell's background jobs ignore Ctrl-C.


class Loop:
    def __init__(
        self,
        task: Task,
        crops: Crops,
        schedule: Schedule,
        run: RunFolder,
        world: PartialState,
        position: Position,
    ) -> None:
        self.task, self.crops, self.schedule = task, crops, schedule
        self.run, self.world, self.position = run, world, position
        self.recipe, self.trainables = schedule.recipe, task.objective.trainables
        position.budget = self._agree(False, position.budget)[1]

    def train(self, pause_at: int | None = None) -> Position:
        """Runs to the end, or to the step `pause_at`."""
        position, main = self.position, self.world.is_main_process
        if position.finished or (pause_at is not None and position.step >= pause_at):
            return position
        with _deferred_signals() as signals, ExitStack() as stack:
            logbook = (
                stack.enter_context(closing(Logbook(self.run, position.step))) if main else None
            )
            bars = stack.enter_context(progress.bars(visible=main))
            bar = bars.add_task("Training", total=1)
            reader = stack.enter_context(ThreadPoolExecutor(1))
            if main and not position.step:
                self.task.export(self.run.model)
            coming = reader.submit(self._read, position.step)
            origin, saved_at = time.monotonic() - position.seconds, position.seconds
            while True:
                asked = time.monotonic()
                pending = coming.result()
                waited = time.monotonic() - asked
                coming = reader.submit(self._read, position.step + 1)
                batches = [batch().to(self.task.runtime.device) for batch in pending]
                values = self._step(batches) | {"data_seconds": waited}
                # Every process must take the same decisions, or one would wait for ever.
                signalled, position.seconds = self._agree(bool(signals), time.monotonic() - origin)
                done = self.schedule.progress(position.step, position.seconds, position.budget)
                position.finished = done >= 1
                due = position.finished or self.schedule.validates_after(position.step)
                validation = self._validate() if due else None
                if logbook:
                    logbook.record(position.step, position.seconds, values, validation)
                bars.update(bar, completed=done, description=f"Step {position.step}")
                leaving = position.finished or signalled or position.step == pause_at
                if leaving or position.seconds - saved_at >= 60 * self.recipe.save_minutes:
                    self._save()
                    saved_at = position.seconds
                if signalled and not signals:
                    signals.append(signal.SIGTERM)
                if leaving:
                    return position

    def _read(self, step: int) -> list[Callable[[], Batch]]:
        """This process's share of the step's crops, in as many batches as are accumulated."""
        size, count = self.recipe.batch_size, self.recipe.accumulation
        first = (step * self.world.num_processes + self.world.process_index) * count * size
        starts = range(first, first + count * size, size)
        return [self.crops.read(range(start, start + size)) for start in starts]

    def _mean(self, values: Tensor) -> Tensor:
        return reduce(values, "mean") if self.world.num_processes > 1 else values  # type: ignore[no-any-return]

    def _agree(self, flag: bool, value: float) -> tuple[bool, float]:
        """Whether any process raised its flag, and the first process's value."""
        value = value * self.world.num_processes if self.world.is_main_process else 0
        shared = self._mean(torch.tensor([float(flag), value], device=self.world.device))
        return bool(shared[0] > 0), float(shared[1])

    def _step(self, batches: list[Batch]) -> dict[str, float]:
        position, parts = self.position, self.trainables
        done = self.schedule.progress(position.step, position.seconds, position.budget)
        totals: dict[str, Tensor] = {}
        for index, batch in enumerate(batches):
            with torch.random.fork_rng([]):  # Seeded by position, so there is no state to save.
                torch.manual_seed(
                    hash((self.recipe.seed, position.step, self.world.process_index, index))
                )
                losses, logged = self.task.losses(batch, position.step, done)
            for number, (name, loss) in enumerate(losses.items(), 1):
                scaled = parts[name].scaler.scale(loss / len(batches))
                torch.autograd.backward(
                    scaled, inputs=parts[name].weights, retain_graph=number < len(losses)
                )
            for name, value in logged.items():
                totals[name] = totals.get(name, 0) + value.detach().float() / len(batches)
        factor = self.schedule.factor(position.step, done)
        norms = {f"{name}_gradient_norm": self._update(parts[name], factor) for name in losses}
        position.step += 1
        position.skipped = 0 if math.isfinite(sum(norms.values())) else position.skipped + 1
        if position.skipped >= _MAX_SKIPPED:
            raise InputError(
                f"{_MAX_SKIPPED} steps in a row gave gradients that are not finite. "
                "Try a lower learning_rate, or --precision float32."
            )
        means = self._mean(torch.stack(list(totals.values()))).tolist()
        rate = {"learning_rate": self.recipe.learning_rate * factor}
        return dict(zip(totals, means, strict=True)) | norms | rate

    def _update(self, part: Trainable, factor: float) -> float:
        """Averages the gradients over the processes, and applies them if they are finite."""
        if self.world.num_processes > 1:
            gradients = [weight.grad for weight in part.weights if weight.grad is not None]
            vector_to_parameters(self._mean(parameters_to_vector(gradients)), gradients)
        for optimiser in part.optimisers:
            part.scaler.unscale_(optimiser)
        norm = float(torch.nn.utils.clip_grad_norm_(part.weights, self.recipe.clip_norm))
        if math.isfinite(norm):
            part.step(factor)
        part.module.zero_grad()
        part.scaler.update()
        return norm

    def _validate(self) -> Validation | None:
        position, patience = self.position, self.recipe.patience
        validation = self.task.validate() if self.world.is_main_process else None
        _, loss = self._agree(False, validation.loss if validation else 0)
        if patience and position.step > self.task.objective.settled_from:
            position.stale = 0 if loss < position.best_loss else position.stale + 1
            position.best_loss = min(position.best_loss, loss)
            position.finished |= position.stale >= patience
        if validation and not position.stale:
            position.scores = validation.scores
            self.task.export(self.run.model)
        return validation

    def _save(self) -> None:
        if self.world.is_main_process:
            if math.isinf(self.position.best_loss):  # Otherwise the best model stays.
                self.task.export(self.run.model)
            parts = {name: part.state_dict() for name, part in self.trainables.items()}
            self.run.save({"position": asdict(self.position), "parts": parts})
        self.world.wait_for_everyone()
