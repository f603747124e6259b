"""Where and in what precision the networks run."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import get_args

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from wavlm2audio.errors import InputError
from wavlm2audio.inference import tuning
from wavlm2audio.inference.tuning import Module
from wavlm2audio.settings import Precision

log = logging.getLogger(__name__)

_MAX_WORKERS = 8


def _fault(device: str) -> str | None:
    """Why this torch cannot run a long convolution there: it lacks the kernels, or the OS does."""
    try:
        if (signal := torch.ones(1, 1, 70_000, device=device)).is_cpu:
            return None
        functional.conv1d(signal, signal[..., :3]).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().partition("\n")[0][:120]
    return None


def _own(device: str) -> str:
    """Under torchrun, each process has its own GPU."""
    if device == "cuda" and "LOCAL_RANK" in os.environ:
        return f"cuda:{int(os.environ['LOCAL_RANK']) % max(1, torch.cuda.device_count())}"
    return device


def _best_device() -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    for device in map(_own, filter(present.get, present)):
        if not (fault := _fault(device)):
            return device
        log.warning("Using the processor, because %s does not work here: %s", device, fault)
    return "cpu"


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if device.type == "cpu" and tuning.has_fast_bfloat16() else torch.float32


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    batch_size: int
    tuned: bool = True

    @classmethod
    def choose(
        cls, device: str = "auto", precision: Precision = "auto", *, tune: bool = True
    ) -> "Runtime":
        if precision not in get_args(Precision):
            raise InputError(f"The precision must be one of {', '.join(get_args(Precision))}.")
        if device != "auto" and (fault := _fault(_own(device))):
            raise InputError(f"The device {device!r} is not available: {fault}")
        place = torch.device(_best_device() if device == "auto" else _own(device))
        dtype = _fastest_dtype(place) if precision == "auto" else getattr(torch, precision)
        return cls(place, dtype, 16 if place.type == "cuda" else 1, tune)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @contextmanager
    def autocast(self) -> Iterator[None]:
        # cuDNN's attention takes a quarter of a second to plan each new length.
        kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
        with (
            torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32),
            sdpa_kernel(kernels) if self.device.type == "cuda" else nullcontext(),
        ):
            yield

    def prepared(self, module: Module, *, live: bool = False) -> Module:
        """A frozen twin, on this device."""
        twin = tuning.snapshot(module).to(self.device, torch.float32)
        return tuning.tune(twin, live=live) if self.tuned else twin

    def worker_count(self, jobs: int) -> int:
        if self.batch_size > 1:  # Their chunks then meet in the same batches.
            return max(1, min(self.batch_size, jobs))
        count = min(torch.get_num_threads(), _MAX_WORKERS, jobs // 4)
        return max(1, count) if self.device.type == "cpu" else 1

    @contextmanager
    def workers(self, jobs: int) -> Iterator[Executor]:
        """Shares the device between short jobs, each of which would keep little of it busy."""
        cores, count = torch.get_num_threads(), self.worker_count(jobs)
        pool = ThreadPoolExecutor(count, "", torch.set_num_threads, (max(1, cores // count),))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)
