"""An hour through pipes, and a corpus under torchrun that loses a process."""

import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks import common
from wavlm2audio import audio
from wavlm2audio.storage import records

_FFMPEG = "ffmpeg", "-v", "error"


def pipes(scratch: Path, minutes: int = 60) -> None:
    """It needs ffmpeg."""
    audio.write(clip := scratch / "minute.flac", common.speech(60))
    audio.write(voice := scratch / "voice.flac", common.speech(30, 3))
    feed = *_FFMPEG, "-stream_loop", str(minutes - 1), "-i", clip, "-f", "mp3", "-"
    convert = sys.executable, "-m", "wavlm2audio", "convert", "-", "--to", voice, "-o", "-"
    start, memory = time.perf_counter(), []
    with (
        subprocess.Popen(feed, stdout=subprocess.PIPE) as first,
        psutil.Popen(convert, stdin=first.stdout, stdout=subprocess.PIPE) as ours,
        subprocess.Popen([*_FFMPEG, "-i", "-", scratch / "out.flac"], stdin=ours.stdout),
    ):
        while ours.poll() is None:
            memory.append(ours.memory_info().rss / 1e6)
            time.sleep(0.5)
    seconds, quarter = time.perf_counter() - start, len(memory) // 4
    written = audio.duration(scratch / "out.flac") / 60
    common.table(
        "ffmpeg | wavlm2audio convert | ffmpeg",
        ["Minutes out", "Seconds", "Peak MB, first quarter", "Last quarter"],
        [[written, seconds, max(memory[:quarter]), max(memory[-quarter:])]],
    )


def torchrun(scratch: Path) -> None:
    inputs, out = common.write_clips(scratch / "in", common.clips(1000, 1, 2)), scratch / "out"
    launcher = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    command = [*launcher, "-m", "wavlm2audio", "encode", inputs, "-o", out]

    def written() -> dict[Path, int]:
        return {path: path.stat().st_ino for path in out.rglob("*.safetensors")}

    start = time.perf_counter()
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as job:
        while len(written()) < 400 and job.poll() is None:
            time.sleep(0.2)
        job.children()[-1].kill()
    before = written()
    subprocess.run(command, stderr=subprocess.DEVNULL, check=True)
    seconds, after = time.perf_counter() - start, written()
    lines = [line for path in out.rglob(records.FILE) for line in path.read_text().split("\n")[1:]]
    common.table(
        "Encoding 1,000 clips in two processes, one of which is killed",
        ["Before the kill", "After a second run", "Replaced", "Writes recorded", "Seconds"],
        [[len(before), len(after), len(before.items() - after.items()), len(lines), seconds]],
    )
