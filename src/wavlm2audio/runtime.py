"""Where and in what precision the networks run."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from wavlm2audio.chunks import Block
from wavlm2audio.config import Precision
from wavlm2audio.errors import InputError

_MAX_WORKERS = 8


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # Without instructions of its own, bfloat16 is slower than float32.
    native = (
        device.type == "cpu"
        and torch.cpu._is_avx512_bf16_supported()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
    return torch.bfloat16 if native else torch.float32


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    batch_size: int

    @classmethod
    def choose(cls, device: str = "auto", precision: Precision = "auto") -> "Runtime":
        try:
            place = torch.device(_best_device() if device == "auto" else device)
            torch.zeros(1, device=place).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(
                f"The device {device!r} is not available. The best one here is {_best_device()}."
            ) from error
        if precision not in get_args(Precision):
            raise InputError(f"The precision must be one of {', '.join(get_args(Precision))}.")
        dtype = _fastest_dtype(place) if precision == "auto" else getattr(torch, precision)
        return cls(place, dtype, batch_size=16 if place.type == "cuda" else 1)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def run(self, network: Callable[[Tensor], Tensor], batch: Block) -> Block:
        with torch.no_grad(), self.autocast():
            return network(torch.tensor(batch, device=self.device)).float().cpu().numpy()

    def worker_count(self, jobs: int) -> int:
        count = min(torch.get_num_threads(), _MAX_WORKERS, jobs // 4)
        return max(1, count) if self.device.type == "cpu" else 1

    @contextmanager
    def workers(self, jobs: int) -> Iterator[Executor]:
        """Shares the cores between short jobs, each of which would keep few of them busy."""
        cores, count = torch.get_num_threads(), self.worker_count(jobs)
        pool = ThreadPoolExecutor(count, "", torch.set_num_threads, (cores // count,))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)

    def map(self, function: Callable[[Block], Block], chunks: Iterable[Block]) -> Iterator[Block]:
        """Calls `function` on batches. Only equal lengths share one, so nothing is padded."""
        batch: list[Block] = []
        for chunk in chunks:
            if batch and (len(batch) == self.batch_size or len(chunk) != len(batch[0])):
                yield from function(np.stack(batch))
                batch = []
            batch.append(chunk)
        if batch:
            yield from function(np.stack(batch))
