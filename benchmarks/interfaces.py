"""Every command and Python call that takes audio: on 2 s, on an hour, and on 1,000 clips."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import common
from wavlm2audio import audio
from wavlm2audio.dsp.waveform import RATE

_SIZES = "2 s, cold", "2 s, warm", "An hour", "1,000 clips of 1 to 2 s"


def _inputs(scratch: Path) -> list[Path]:
    for name, seconds, seed in (("short", 2, 1), ("hour", 3600, 2), ("reference", 30, 3)):
        audio.write(scratch / f"{name}.flac", common.speech(seconds, seed))
    folder = common.write_clips(scratch / "clips", common.clips(1000, 1, 2), ".flac")
    return [scratch / "short.flac", scratch / "short.flac", scratch / "hour.flac", folder]


def commands(scratch: Path) -> None:
    """Each run is a new process. The first of two also finds the disk's cache cold."""
    inputs, voice = _inputs(scratch), scratch / "reference.flac"

    def out(name: str, index: int) -> Path:
        return scratch / f"{name}-{index}"

    lines: dict[str, Callable[[Path, int], list[object] | None]] = {
        "reconstruct": lambda source, i: [source, "-o", out("rebuilt", i)],
        "encode": lambda source, i: [source, "-o", out("features", i)],
        "decode": lambda _, i: [out("features", i), "-o", out("decoded", i)],
        "convert": lambda source, i: [source, "--to", voice, "-o", out("converted", i)],
        "save-voice": lambda source, _: [source, "-o", scratch / "saved.voice"],
        "clean": lambda source, i: [source, "-o", out("corpus", i), "--segment"],
        # It refuses an hour in one file.
        "evaluate": lambda source, i: None if i == 2 else [source, out("rebuilt", i)],
    }

    def rows() -> Iterator[list[object]]:
        for name, line in lines.items():
            runs = (line(source, index) for index, source in enumerate(inputs))
            results = (common.command(name, *run) if run else None for run in runs)
            yield [name, *(f"{r[0]:.1f} ({r[1]:,.0f})" if r else "" for r in results)]

    common.table("Commands: seconds (and peak MB)", ["Command", *_SIZES], rows())


def _time_call(name: str, inputs: list[Path], reference: Path) -> list[float]:
    """The first time includes importing torch and loading the model."""
    start = time.perf_counter()
    from wavlm2audio import Converter, Vocoder

    if name == "convert":
        converter = Converter.load()
        voice = converter.voice(reference)

        def call(samples: object, rate: int) -> object:
            return converter.convert(samples, rate, voice)
    else:
        vocoder = Vocoder.load()
        call = vocoder.reconstruct if name == "reconstruct" else vocoder.encode
    times, decoding = [], []
    for source in inputs:
        decoding.append(0.0)
        for path in sorted(source.rglob("*.flac")) or [source]:
            result = call(audio.read(path), RATE)
            if name == "encode":
                before = time.perf_counter()
                vocoder.decode(result)
                decoding[-1] += time.perf_counter() - before
        times.append(time.perf_counter() - start - decoding[-1])
        start = time.perf_counter()
    return times + decoding


def calls(scratch: Path) -> None:
    inputs = _inputs(scratch)

    def rows() -> Iterator[list[object]]:
        for name in ("reconstruct", "encode", "convert"):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                times = fresh.submit(_time_call, name, inputs, scratch / "reference.flac").result()
            yield [name, *times[: len(inputs)]]
            if name == "encode":
                yield ["decode, after encode", *times[len(inputs) :]]

    common.table("Python calls: seconds", ["Call", *_SIZES], rows())
