"""Higher rates, video, pipes, manifests, and folders shared between processes."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading

import av
import numpy as np
import psutil
import pytest
import scipy.signal
from support import (
    COMMAND,
    RATE,
    decibels,
    fail,
    log_of,
    make_video,
    relative_error,
    started,
    stoi,
    succeed,
    wait_until,
)

from benchmarks.loopback import lag
from benchmarks.wideband import band_errors
from wavlm2audio import Features, InputError, audio
from wavlm2audio.dsp.waveform import resample
from wavlm2audio.inference import bandwidth
from wavlm2audio.storage.audio_reader import Recording


def widened(samples, rate=48_000, cuts=()):
    return np.concatenate(list(bandwidth.Widener(RATE, rate).stream(np.split(samples, cuts))))


def above(samples, hertz, rate=48_000):
    return scipy.signal.sosfilt(
        scipy.signal.butter(16, hertz, "high", fs=rate, output="sos"), samples
    )


@pytest.mark.parametrize("rate", [8000, 22_050, 24_000, 44_100, 48_000, 96_000])
def test_any_rate_keeps_the_low_band_and_the_length(rate, speech):
    made = widened(speech, rate)
    assert abs(len(made) - len(speech) * rate / RATE) <= 1
    low = [resample(x, r, 6000)[:30_000] for x, r in ((made, rate), (speech, RATE))]
    assert relative_error(*low) < 1e-3
    cuts = np.sort(np.random.default_rng(rate).integers(len(speech), size=40))
    assert relative_error(widened(speech, rate, [0, 1, *cuts]), made) < 1e-4
    assert abs(len(widened(speech[:1], rate)) - rate / RATE) <= 1


def test_the_high_band_follows_speech_and_adds_no_hiss(speech):
    top = above(widened(speech), 8500)
    assert -45 < decibels(top) - decibels(speech) < -10
    assert relative_error(above(widened(speech / 100), 8500) * 100, top) < 0.01
    narrow = resample(resample(speech, RATE, 8000), 8000)
    assert decibels(above(widened(narrow), 8500)) < decibels(narrow) - 70
    paused = np.pad(speech, 2 * RATE)
    hiss = 1e-3 * np.random.default_rng(0).standard_normal(len(paused), np.float32)
    for pause in np.split(widened(paused + hiss), [90_000, -90_000])[::2]:
        assert decibels(above(pause, 8500)) < decibels(hiss) - 12


def test_the_high_band_is_near_the_real_one(shared, vocoder):
    errors = [
        band_errors(path, vocoder)
        for path in sorted((shared / "speech/test/common-voice").rglob("*.mp3"))[:10]
    ]
    ours, tilted = np.mean([error[:2] for error in errors if error], 0)
    assert ours < min(6.5, tilted)


def test_the_high_band_trains_and_resumes(speech, tmp_path):
    for index in range(4):
        audio.write(tmp_path / f"data/{index}/a.wav", widened(speech[index * RATE :]), 48_000)
    command = "train", "high-band", "--data", tmp_path / "data", "-o", tmp_path / "run"
    succeed(
        *command, "--steps", 30, "--batch-size", 4, "--set", "ramp_steps=1", "--set", "reuse=1000"
    )
    log = log_of(tmp_path / "run")
    assert np.mean([line["levels"] for line in log[-5:]]) < 0.7 * log[0]["levels"]
    assert bandwidth.Widener(RATE, 48_000, bandwidth.load(tmp_path / "run")).push(speech).any()


def test_every_command_and_call_takes_a_rate(vocoder, converter, speech, tmp_path):
    source, made, said = tmp_path / "in.flac", tmp_path / "out.wav", speech[:RATE]
    audio.write(source, resample(said, RATE, 22_050), 22_050)
    succeed("encode", source, "-o", stored := tmp_path / "a.safetensors")
    for command, rate, wanted in (
        (["reconstruct", source], "Input", 22_050),
        (["convert", source, "--pitch", 1], 48_000, 48_000),
        (["decode", stored], 24_000, 24_000),
    ):
        succeed(*command, "-o", made, "--rate", rate)
        assert (Recording(made).rate, audio.duration(made)) == (wanted, pytest.approx(1, abs=1e-3))
    assert "no rate" in fail("decode", stored, "-o", made, "--rate", "input")
    assert "whole number" in fail("reconstruct", source, "-o", made, "--rate", "48k")
    assert len(vocoder.reconstruct(said, 32_000, rate="input")) == len(said)
    assert len(vocoder.decode(Features.load(stored), rate=48_000)) == 48_000
    assert len(converter.convert(said, RATE, pitch=1, rate=44_100)) == 44_100
    with pytest.raises(InputError, match="whole number"):
        vocoder.reconstruct(said, RATE, rate=0)
    for suffix in audio.FORMATS:
        vocoder.reconstruct_file(source, tmp_path / f"a{suffix}", rate=44_100)
        assert stoi(said, audio.read(tmp_path / f"a{suffix}")) > 0.85


def as_played(path):
    """A checksum of the frames, and the sound on the picture's clock."""
    with av.open(path) as container:
        frames = list(container.decode(video=0))
        digest = hashlib.sha256(b"".join(frame.to_ndarray().tobytes() for frame in frames))
    with av.open(path) as container:
        start = next(container.decode(audio=0)).time - frames[0].time
    sound = np.pad(audio.read(path), (round((1 + start) * RATE), 0))
    return (digest.digest(), [round(f.time - frames[0].time, 2) for f in frames]), sound


@pytest.mark.parametrize(
    ("given", "wanted", "codecs", "late"),
    [
        (".mp4", ".mp4", ("h264", "aac"), 0),
        (".mp4", ".mkv", ("h264", "aac"), 0.5),
        (".mkv", ".mov", ("h264", "flac"), 0.5),
        (".ts", ".mp4", ("h264", "aac"), 0.3),
        (".webm", ".webm", ("libvpx-vp9", "libopus"), 0.5),
    ],
)
def test_a_video_keeps_its_picture_and_timing(
    given, wanted, codecs, late, speech, vocoder, tmp_path
):
    source, made = tmp_path / f"in{given}", tmp_path / f"out{wanted}"
    make_video(source, speech[: 3 * RATE], codecs, late)
    vocoder.reconstruct_file(source, made)
    (picture, sound), (copied, rebuilt) = as_played(source), as_played(made)
    assert copied == picture
    assert abs(lag(sound, rebuilt)) <= 0.01
    assert Recording(made).rate == 48_000


def test_what_a_video_cannot_take_is_named(speech, tmp_path):
    make_video(source := tmp_path / "in.mp4", speech[:RATE], ("h264", "aac"), 0)
    assert "Write .mkv" in fail("reconstruct", source, "-o", tmp_path / "out.webm")
    assert "picture behind" in fail("convert", source, "-o", tmp_path / "out.mp4", "--speed", 2)
    assert list(tmp_path.iterdir()) == [source]


def piped(data, *arguments, cwd):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, input=data, capture_output=True, check=True, cwd=cwd).stdout


def test_standard_input_and_output_are_pipes(speech, tmp_path):
    audio.write(source := tmp_path / "in.mp3", speech)
    stored = piped(source.read_bytes(), "encode", "-", "-o", "-", cwd=tmp_path)
    made = piped(stored, "decode", "-", "-o", "-", cwd=tmp_path)
    assert (made[:4], list(tmp_path.iterdir())) == (b"RIFF", [source])
    (tmp_path / "out.wav").write_bytes(made)
    assert stoi(speech, audio.read(tmp_path / "out.wav")) > 0.9


def test_named_pipes_flow_before_their_input_ends(speech, tmp_path):
    long = np.tile(speech, 12)
    left = np.where(np.arange(len(long)) < 30 * RATE, long, 0)  # The right side joins in late.
    scipy.io.wavfile.write(whole := tmp_path / "in.wav", RATE, np.stack([left, long - left], 1))
    data, heard, (inlet, outlet) = whole.read_bytes(), [], (tmp_path / "in", tmp_path / "out")
    flowing = threading.Event()

    def feed():
        with inlet.open("wb") as pipe:
            pipe.write(data[:-1000])
            pipe.flush()
            if flowing.wait(120):
                pipe.write(data[-1000:])

    def drain():
        with outlet.open("rb") as pipe:
            heard.append(pipe.read(100_000))
            flowing.set()
            heard.append(pipe.read())

    threads = [threading.Thread(target=job, daemon=True) for job in (feed, drain)]
    for pipe, thread in zip((inlet, outlet), threads, strict=True):
        os.mkfifo(pipe)
        thread.start()
    succeed("reconstruct", inlet, "-o", outlet, "--format", "flac")
    threads[1].join()
    (tmp_path / "out.flac").write_bytes(b"".join(heard))
    made = audio.read(tmp_path / "out.flac")
    assert len(made) == len(long)
    assert stoi(speech, made[-len(speech) :]) > 0.9
    assert "one input" in fail("reconstruct", tmp_path, "-o", "-")
    assert "name the output" in fail("reconstruct", inlet, "-o", tmp_path / "folder")


def test_a_manifest_lists_the_inputs(corpus, tmp_path):
    rows = [os.path.relpath(corpus / name, tmp_path) for name in ("voice0/0.wav", "voice1/0.wav")]
    (table := tmp_path / "list.csv").write_text("Clips\n\nPath;Text\n" + ";a\n".join(rows) + ";b\n")
    succeed("reconstruct", table, "-o", tmp_path / "out", "--format", "FLAC")
    made = sorted(str(p.relative_to(tmp_path)) for p in tmp_path.rglob("*.flac"))
    assert made == ["out/voice0/0.flac", "out/voice1/0.flac"]
    table.write_text("path\ngone.wav\n")
    assert "gone.wav" in fail("encode", table, "-o", tmp_path / "out")


def test_processes_share_a_folder_and_go_on_after_a_kill(speech, tmp_path):
    for index in range(60):
        audio.write(tmp_path / f"in/{index}.wav", speech[index * 500 :][:8000])
    (tmp_path / "in/bad.wav").write_text("Not audio.")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [
        *torchrun,
        "-m",
        "wavlm2audio",
        "encode",
        tmp_path / "in",
        "-o",
        out := tmp_path / "out",
    ]

    def written():
        return {path.name: path.stat().st_ino for path in out.glob("*.safetensors")}

    with started(command=command, stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: len(written()) > 5, job)
        psutil.Process(job.pid).children()[-1].send_signal(signal.SIGKILL)
        assert job.wait(60)
    before = written()
    said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert before.items() < written().items()
    assert len(written()) == 60
    assert said.count("bad.wav: not audio") == said.count("1 of 61 files failed") == 1
    assert f"{len(before)} of 61 files were already done" in said
    names = [
        json.loads(line)["name"] for line in (out / ".wavlm2audio").read_text().split("\n")[1:]
    ]
    assert len(names) <= 62  # A kill may fall between a record and its file.
    assert not list(out.glob(".*.part"))
    assert len(Features.load(out / "59.safetensors")) == 25
