"""Inputs, clocks and tables for the benchmarks."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from wavlm2audio import audio, demo_clip
from wavlm2audio.dsp.waveform import RATE, Samples, resample
from wavlm2audio.storage import folders

# Started by a small process: on Linux, a child's peak memory starts at its parent's.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def speech(seconds: float, seed: int = 0) -> Samples:
    """The demo clip at a random speed, repeated to this length."""
    speed = np.random.default_rng(seed).uniform(0.8, 1.2)
    return np.resize(
        resample(audio.read(demo_clip()), round(RATE * speed, -2)), int(seconds * RATE)
    )


def clips(count: int, shortest: float = 2, longest: float = 7) -> list[Samples]:
    lengths = np.random.default_rng(count).uniform(shortest, longest, count)
    return [speech(seconds, seed) for seed, seconds in enumerate(lengths)]


def given_clips() -> list[Samples]:
    """Those of the folder that WAVLM2AUDIO_CLIPS names."""
    paths = folders.gather([Path(os.environ["WAVLM2AUDIO_CLIPS"])], audio.SUFFIXES).paths
    return list(map(audio.read, paths))


def write_clips(folder: Path, samples: Iterable[Samples], suffix: str = ".wav") -> Path:
    for index, clip in enumerate(samples):
        audio.write(folder / f"{index % 20}/{index}{suffix}", clip)
    return folder


def linked(source: Path, folder: Path, copies: int) -> Path:
    """The same files many times over, in no more space."""
    for path in source.rglob("*.*"):
        for copy in range(copies):
            target = folder / str(copy) / path.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            os.link(path, target)
    return folder


def interleaved(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds. Taking turns shares any drift of the machine equally."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def command(*arguments: object) -> tuple[float, float]:
    """Seconds, start-up included, and the largest process's peak memory in MB."""
    line = [
        sys.executable,
        "-c",
        _MEASURE,
        sys.executable,
        "-m",
        "wavlm2audio",
        *map(str, arguments),
    ]
    seconds, peak = map(float, subprocess.check_output(line, text=True).split())
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(_cell, row)), "|", flush=True)
