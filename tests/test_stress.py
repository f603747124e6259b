"""Full disks, interruptions, rival runs and truncated files."""

import contextlib
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import RATE, fail, started, succeed, wait_until

from wavlm2audio import Features, InputError, audio, demo_clip


@contextlib.contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["reconstruct"], "a.wav"),
        (["encode"], "a.npy"),
        (["convert", "--to", demo_clip()], "a.flac"),
        (["save-voice"], "a.voice"),
    ],
)
def test_a_full_disk_keeps_the_old_output(tmp_path, command, name):
    (output := tmp_path / name).write_text("old")
    with files_limited_to(50_000):
        assert f"Cannot write {output}" in fail(*command, demo_clip(), "-o", output)
    assert (list(tmp_path.iterdir()), output.read_text()) == ([output], "old")


@pytest.mark.parametrize(("cache", "name"), [(40, "000000"), (0, "checkpoint.pt")])
def test_training_goes_on_after_a_full_disk(tiny_recipes, corpus, tmp_path, cache, name):
    command = "train", tiny_recipes["fast"], "--data", corpus, "-o", tmp_path
    command += "--set", f"cache_gigabytes={cache}"
    with files_limited_to(250_000):
        message = fail(*command)
    assert "Cannot write" in message
    assert name in message
    assert "after 6 steps" in succeed(*command).err


@pytest.mark.parametrize(
    ("command", "stop"),
    [(["reconstruct"], signal.SIGTERM), (["convert", "--to", demo_clip()], signal.SIGINT)],
)
def test_an_interruption_leaves_nothing_behind(speech, tmp_path, command, stop):
    audio.write(tmp_path / "long.wav", iter([speech] * 200))
    (output := tmp_path / "out").mkdir()
    heeded = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with started(*command, tmp_path / "long.wav", "-o", output, **heeded) as process:
        wait_until(lambda: list(output.iterdir()), process)
        process.send_signal(stop)
        assert process.wait() != 0
    assert not list(output.iterdir())


def test_two_runs_on_one_output_leave_one_whole_result(vocoder, speech, tmp_path):
    sources, output = [tmp_path / "a.wav", tmp_path / "b.wav"], tmp_path / "out/both.wav"
    alone = []
    for source, samples in zip(sources, (speech, speech[::-1]), strict=True):
        audio.write(source, samples)
        vocoder.reconstruct_file(source, output)
        alone.append(audio.read(output))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(vocoder.reconstruct_file, sources, [output] * 2))
    assert any(np.allclose(audio.read(output), one, atol=1e-3) for one in alone)
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize("suffix", [".safetensors", ".npy"])
def test_features_cut_anywhere_are_refused(vocoder, speech, tmp_path, suffix):
    vocoder.encode(speech[:RATE], RATE).save(whole := tmp_path / f"whole{suffix}")
    content = whole.read_bytes()
    for size in [
        0,
        7,
        100,
        len(content) - 1,
        *np.random.default_rng(0).integers(len(content), size=8),
    ]:
        (cut := tmp_path / f"{size}{suffix}").write_bytes(content[:size])
        with pytest.raises(InputError, match="damaged"):
            list(vocoder.decode_stream(cut))
        with pytest.raises(InputError, match="damaged"):
            Features.load(cut)
