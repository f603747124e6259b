"""Cleaning, scoring and feeding the trainer."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import soxr

from benchmarks import common
from wavlm2audio.dsp.waveform import RATE


def clean(scratch: Path) -> None:
    """Needs ffmpeg on the PATH."""
    clips = common.clips(30)
    (few := scratch / "few").mkdir()
    for index, samples in enumerate(clips):  # As Common Voice ships them.
        soundfile.write(few / f"{index}.mp3", soxr.resample(samples, RATE, 48_000), 48_000)
    length = sum(map(len, clips)) / RATE

    def convert(path: Path) -> None:
        output = scratch / f"{path.parent.name}-{path.stem}.flac"
        subprocess.run(
            ["ffmpeg", "-nostdin", "-v", "error", "-i", path, "-ac", "1", "-ar", "16000", output],
            check=True,
        )

    def rows() -> Iterator[list[object]]:
        for copies in (20, 200):
            folder = common.linked(few, scratch / f"in{copies}", copies)
            seconds, peak = common.command("clean", folder, "-o", scratch / f"out{copies}")
            yield [f"clean, {copies * len(clips)} clips", copies * length / seconds, peak]
        start = time.perf_counter()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(convert, (scratch / "in20").rglob("*.mp3")))
        yield [
            f"Two ffmpeg processes, {20 * len(clips)} clips",
            20 * length / (time.perf_counter() - start),
            "",
        ]

    common.table("Cleaning 48 kHz MP3", ["Run", "Times real time", "Peak MB"], rows())


def evaluate(scratch: Path) -> None:
    clips, random = common.clips(50), np.random.default_rng(0)
    noisy = (clip + 0.005 * random.standard_normal(len(clip), np.float32) for clip in clips)
    folders = (
        common.write_clips(scratch / "real", clips),
        common.write_clips(scratch / "made", noisy),
    )
    loop = "import sys, benchmarks.peers as p; p.score_in_a_plain_loop(*sys.argv[1:])"
    calls = {
        "A plain loop": lambda: subprocess.run([sys.executable, "-c", loop, *folders], check=True),
        "wavlm2audio evaluate": lambda: common.command("evaluate", *folders),
    }
    length = sum(map(len, clips)) / RATE
    rows = ([name, time, length / time] for name, time in common.interleaved(calls, 1).items())
    common.table(
        "The seven measures on 50 clips, start-up included",
        ["Run", "Seconds", "Times real time"],
        rows,
    )


def feeding(scratch: Path) -> None:
    """The paper's recipe on 11 and 110 hours, which it streams."""
    clips = common.clips(100)
    few = common.write_clips(scratch / "few", clips, ".opus")

    def rows() -> Iterator[list[object]]:
        for copies in (88, 880):
            lines = [
                f"{copy}/{index % 20}/{index}.opus\t{len(clip) / RATE}\t{copy}-{index % 20}"
                for copy in range(copies)
                for index, clip in enumerate(clips)
            ]
            (folder := scratch / f"in{copies}").mkdir()
            for copy in range(copies):
                (folder / str(copy)).symlink_to(few)
            (folder / "manifest.tsv").write_text("\n".join(["path\tseconds\tspeaker", *lines]))
            run = scratch / f"run{copies}"
            options = [
                "--steps",
                6,
                "--batch-size",
                2,
                "--set",
                "validation_clips=1",
                "--set",
                "cache_gigabytes=0",
            ]
            encoder = ["--encoder", "facebook/wav2vec2-base-960h"]
            _, peak = common.command(
                "train", "paper", "--data", folder, "-o", run, *encoder, *options
            )
            log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
            waited = sum(line["data_seconds"] for line in log) / log[-1]["time"]
            yield [copies * sum(map(len, clips)) / RATE / 3600, f"{waited:.1%}", round(peak)]

    common.table(
        "Feeding the trainer",
        ["Hours", "Share of the time spent waiting for data", "Peak MB"],
        rows(),
    )
