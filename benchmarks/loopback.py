"""Runs `wavlm2audio live` between two of PulseAudio's null sinks, and records both."""

import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from wavlm2audio.dsp.waveform import RATE, Samples


def _pactl(*arguments: str) -> str:
    return subprocess.check_output(["pactl", *arguments], text=True).strip()


@contextmanager
def _module(*arguments: str) -> Iterator[None]:
    number = _pactl("load-module", *arguments)
    try:
        yield
    finally:
        _pactl("unload-module", number)


@contextmanager
def _running(*command: object, **options: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def through_live(clip: Path, scratch: Path, *options: object) -> tuple[Samples, Samples, str]:
    """What was played and what came out, on one clock, and what the command said."""
    name = uuid.uuid4().hex
    both, microphone, speaker = (f"{name}_{part}" for part in ("both", "in", "out"))
    with ExitStack() as stack:
        # The two sinks are the sides of a third, so that one recording holds both.
        stack.enter_context(_module("module-null-sink", f"sink_name={both}", "norewinds=1"))
        for sink, side in ((microphone, "left"), (speaker, "right")):
            sides = f"master_channel_map=front-{side}", "channel_map=mono", "channels=1", "remix=no"
            stack.enter_context(
                _module("module-remap-sink", f"sink_name={sink}", f"master={both}", *sides)
            )
        command = sys.executable, "-m", "wavlm2audio", "live", *options
        devices = "--input-device", "pulse", "--output-device", "pulse"
        routes = os.environ | {"PULSE_SOURCE": f"{microphone}.monitor", "PULSE_SINK": speaker}
        # A shell's background jobs inherit an ignored Ctrl-C.
        heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        how = {"env": routes, "stderr": subprocess.PIPE, "text": True, "preexec_fn": heeding}
        live = stack.enter_context(_running(*command, *devices, **how))
        said = ""
        while "Ctrl-C" not in said:
            if not (line := live.stderr.readline()):
                raise RuntimeError(said)
            said += line
        record = "parec", "-d", f"{both}.monitor", f"--rate={RATE}", "--format=float32le"
        with (
            (scratch / "both.raw").open("wb") as file,
            _running(*record, "--latency-msec=20", stdout=file),
        ):
            time.sleep(1)
            subprocess.run(["paplay", "-d", microphone, "--latency-msec=50", clip], check=True)
            time.sleep(1.5)
        live.send_signal(signal.SIGINT)
        said += live.communicate(timeout=30)[1]
    samples = np.fromfile(scratch / "both.raw", np.float32)
    played, heard = samples[: len(samples) // 2 * 2].reshape(-1, 2).T
    return played, heard, said


def lag(first: Samples, second: Samples) -> float:
    """In seconds, by which the second's loudness follows the first's."""
    tick = RATE // 500
    a, b = (x[: len(x) // tick * tick].reshape(-1, tick).std(1) for x in (first, second))
    a, b = (np.convolve(x - x.mean(), np.hanning(15), "same") for x in (a, b))
    return float(np.correlate(b, a, "full").argmax() - len(a) + 1) * tick / RATE
