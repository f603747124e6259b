"""Live conversion: the time of each block, an hour of them, and the delay between two devices."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from benchmarks import common, loopback
from wavlm2audio import Converter, audio
from wavlm2audio.conversion.live import BLOCK
from wavlm2audio.dsp.waveform import RATE

_REFERENCE_SECONDS = 60


def _minutes(precision: str, minutes: int) -> Iterator[list[object]]:
    """A row for the first minute, and one for the last."""
    converter = Converter.load(device="cpu", precision=precision)
    live = converter.live((common.speech(_REFERENCE_SECONDS, 3), RATE))
    blocks, held = common.speech(60).reshape(-1, BLOCK), 0
    for minute in range(1, minutes + 1):
        times, used, most = [], time.process_time(), 0
        for block in blocks:
            start = time.perf_counter()
            held += BLOCK - len(live.push(block))
            times.append(time.perf_counter() - start)
            most = max(most, held + BLOCK - 1)
        if minute in (1, minutes):
            cores, shares = (time.process_time() - used) / 60, np.array(times) * RATE / BLOCK
            memory = psutil.Process().memory_info().rss / 1e6
            on_time = 100 * float(np.mean(shares < 1))
            yield [precision, minute, 1000 * most / RATE, shares.mean(), cores, on_time, memory]


def live(_: Path, runs: tuple[tuple[str, int], ...] = (("float32", 1), ("auto", 1))) -> None:
    header = ["Precision", "Minute", "Held back (ms)", "Share of real time", "Cores busy"]
    rows = (row for run in runs for row in _minutes(*run))
    common.table("Live", [*header, "Blocks on time (%)", "MB"], rows)


def live_hour(scratch: Path) -> None:
    live(scratch, (("auto", 60),))


def devices(scratch: Path) -> None:
    """It needs a running PulseAudio server."""
    audio.write(clip := scratch / "clip.wav", common.speech(6))
    audio.write(voice := scratch / "voice.wav", common.speech(_REFERENCE_SECONDS, 3))
    played, heard, said = loopback.through_live(clip, scratch, "--to", voice)
    row = [1000 * loopback.lag(played, heard), said.strip().splitlines()[-1]]
    common.table("From one PulseAudio sink to another", ["Delay (ms)", "The command said"], [row])
