"""reconstruct, encode and decode, as users call them."""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import soundfile
import torch
from support import COMMAND, RATE, fail, run, stoi, succeed

from wavlm2audio import audio, demo_clip
from wavlm2audio.evaluation import pretrained


def tree(folder):
    return sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()
    )


def test_a_folder_is_mirrored_and_each_clip_is_as_alone(speech, tmp_path):
    clips = {"a.wav": 9000, "a.mp3": 17_280, "x/a.wav": 40_001, "y/é b.FLAC": 300}
    for name, length in clips.items():
        audio.write(tmp_path / "in" / name, speech[:length])
    (tmp_path / "in/notes.txt").write_text("not audio")
    succeed("reconstruct", tmp_path / "in", "-o", tmp_path / "out")
    assert tree(tmp_path / "out") == ["a.mp3.wav", "a.wav", "x/a.wav", "y/é b.wav"]
    succeed("reconstruct", tmp_path / "in/x/a.wav", "-o", tmp_path / "alone.flac")
    assert soundfile.info(tmp_path / "alone.flac").format == "FLAC"
    together, alone = audio.read(tmp_path / "out/x/a.wav"), audio.read(tmp_path / "alone.flac")
    assert np.corrcoef(together, alone)[0, 1] > 0.999


def test_many_short_files_side_by_side_are_each_as_alone(vocoder, speech, tmp_path, request):
    for index in range(10):
        audio.write(tmp_path / f"in/{index}.wav", speech[3000 * index :][: 8001 + 777 * index])
    (tmp_path / "in/bad.wav").write_text("not audio")
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    assert "1 of 11" in fail("reconstruct", tmp_path / "in", "-o", tmp_path / "out")
    assert torch.get_num_threads() == 2
    for index in range(10):
        alone = vocoder.reconstruct(audio.read(tmp_path / f"in/{index}.wav"), RATE)
        assert np.corrcoef(audio.read(tmp_path / f"out/{index}.wav"), alone)[0, 1] > 0.999


def test_bad_files_are_named_and_the_rest_are_done(speech, tmp_path):
    source = tmp_path / "in"
    audio.write(source / "good.wav", speech)
    (source / "empty.wav").touch()
    (source / "text.mp3").write_text("hello " * 100)
    (source / "cut.wav").write_bytes((source / "good.wav").read_bytes()[:30_000])
    soundfile.write(source / "nan.wav", np.full(1000, np.nan), RATE, "FLOAT")
    errors = fail("reconstruct", source, "-o", tmp_path / "out")
    assert tree(tmp_path / "out") == ["good.wav"]
    assert all(name in errors for name in ("empty.wav", "text.mp3", "cut.wav", "nan.wav", "4 of 5"))


def test_an_input_is_never_overwritten(speech, tmp_path):
    audio.write(tmp_path / "a.wav", speech)
    before = (tmp_path / "a.wav").read_bytes()
    (tmp_path / "link.wav").symlink_to(tmp_path / "a.wav")
    for source, target in (("a.wav", "a.wav"), ("link.wav", "a.wav"), (".", "."), ("a.wav", ".")):
        assert "also an input" in fail("reconstruct", tmp_path / source, "-o", tmp_path / target)
    assert (tmp_path / "a.wav").read_bytes() == before


@pytest.mark.parametrize("name", ["a.safetensors", "a.npy"])
def test_features_go_to_disk_and_back(name, speech, tmp_path):
    long = np.tile(speech, 4)[:-5]
    audio.write(tmp_path / "a.wav", long)
    succeed("encode", tmp_path / "a.wav", "-o", tmp_path / name)
    succeed("decode", tmp_path / name, "-o", tmp_path / "b.wav")
    made, frames = audio.read(tmp_path / "b.wav"), -(-len(long) // 320)
    assert stoi(long, made) > 0.93
    if name.endswith(".npy"):
        assert np.load(tmp_path / name).shape == (frames, 768)
    assert len(made) == (320 * frames if name.endswith(".npy") else len(long))

    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9000])
    assert "damaged" in fail("decode", tmp_path / name, "-o", tmp_path / "c.wav")
    assert not (tmp_path / "c.wav").exists()


def test_a_pickled_array_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"a": 1}]), allow_pickle=True)
    assert "not features" in fail("decode", tmp_path / "a.npy", "-o", tmp_path / "a.wav")


def test_mistakes_get_one_clear_line(tmp_path):
    clip, output = demo_clip(), tmp_path / "a.wav"
    assert "does not exist" in fail("reconstruct", tmp_path / "none.wav", "-o", output)
    assert "Cannot write .xyz" in fail("reconstruct", clip, "-o", tmp_path / "a.xyz")
    assert "not available" in fail("reconstruct", clip, "-o", output, "--device", "cuda:99")
    assert "Examples" in run("reconstruct", "--help").out


def test_with_no_network_one_line_says_what_to_do(tmp_path):
    offline = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
    }
    command = [*COMMAND, "reconstruct", demo_clip(), "-o", tmp_path / "a.wav"]
    result = subprocess.run(command, env=offline, capture_output=True, text=True, check=False)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "huggingface.co/facebook/wav2vec2-base-960h" in line
    assert "--encoder" in line


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "wavlm2audio", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported
    assert "torch" not in imported


def test_the_package_alone_reaches_audio():
    program = "import wavlm2audio as w; print(w.audio.duration(w.demo_clip()))"
    printed = subprocess.check_output([sys.executable, "-c", program])
    assert float(printed) == pytest.approx(len(audio.read(demo_clip())) / RATE)


def test_the_french_test_set_meets_its_figures(shared, tmp_path):
    clips = shared / "speech/test/common-voice/fr/clips"
    succeed("reconstruct", clips, "-o", tmp_path / "out")
    succeed(
        "evaluate",
        clips,
        tmp_path / "out",
        "--measures",
        "pesq,stoi",
        "--json",
        tmp_path / "s.json",
    )
    scores = json.loads((tmp_path / "s.json").read_text())
    assert scores["count"]["pesq"] == 50
    assert scores["mean"]["pesq"] >= 2.8
    assert scores["mean"]["stoi"] >= 0.93
    pairs = zip(sorted(clips.iterdir()), sorted((tmp_path / "out").glob("*.wav")), strict=True)
    heard = [[pretrained.dnsmos(audio.read(path)) for path in pair] for pair in list(pairs)[::5]]
    assert np.subtract(*np.mean(heard, 0)) <= 0.25
