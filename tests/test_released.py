"""Files that each release stored, in tests/released, open whole. Never make them again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import RATE, decibels, log_of, median_pitch, relative_error, stoi, succeed

from wavlm2audio import Converter, Features, Vocoder, audio
from wavlm2audio.corpus import tables
from wavlm2audio.dsp.waveform import resample

RELEASED = Path(__file__).with_name("released")
with_later_formats = pytest.mark.parametrize("stored", ["0.2.0"], indirect=True)


@pytest.fixture(params=["version-1", "0.2.0"])
def stored(request):
    return RELEASED / request.param


@pytest.fixture
def tiny(stored):
    return {"encoder": stored / "encoder", "precision": "float32", "device": "cpu"}


@pytest.fixture
def copy(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))


@pytest.mark.parametrize(("model", "layers", "least"), [("fidelity", 1, 0.9), ("latent", 9, 0.78)])
def test_feature_files_decode(model, layers, least, stored, speech, tmp_path):
    path, said = stored / f"{model}.safetensors", speech[RATE : 2 * RATE + 77]
    features = Features.load(path)
    assert (features.shape, len(features.origin.weights)) == ((51, 768), layers)
    assert features.loudness == pytest.approx(said.std(), rel=0.01)
    assert relative_error(Vocoder.load(model).encode(said, RATE), features) < 0.05
    succeed("decode", path, "-o", tmp_path / "a.wav", "--model", model)
    made = audio.read(tmp_path / "a.wav")
    assert len(made) == len(said)
    assert stoi(said, made) > least
    assert decibels(made) == pytest.approx(decibels(said), abs=0.5)


def test_a_voice_converts_as_its_recording_does(stored, speech):
    converter = Converter.load(device="cpu")
    voice = converter.voice(stored / "a.voice")
    again = converter.voice((resample(speech, 0.75 * RATE)[RATE:][:20_000], RATE))
    assert voice.seconds == again.seconds
    assert relative_error(voice.speech, again.speech) < 1e-3
    made = [converter.convert(speech, RATE, each) for each in (voice, again)]
    assert stoi(*made) > 0.9 > stoi(speech, made[0])


@pytest.mark.parametrize("name", ["model", "run"])
def test_models_say_what_they_said(name, stored, tiny, speech):
    made = Vocoder.load(stored / name, **tiny).reconstruct(speech[RATE : RATE + 8000], RATE)
    assert relative_error(made, np.load(stored / "said.npz")[name]) < 0.01


def test_a_converter_says_what_it_said(stored, tiny, speech):
    converter = Converter.load(stored / "converter", **tiny)
    made = converter.convert(speech[RATE : RATE + 8000], RATE, (speech, RATE))
    said = np.load(stored / "said.npz")["converter"]
    # Each 50 ms apart, since the level that the output follows is no part of the folder.
    parts = zip(np.split(made, 10), np.split(said, 10), strict=True)
    assert np.median([np.corrcoef(*pair)[0, 1] for pair in parts]) > 0.9


def test_a_run_resumes_with_the_same_command(copy):
    before, saved = log_of(Path("run")), torch.load("run/checkpoint.pt", weights_only=True)
    succeed("train", "run.yaml", "--data", "corpus", "-o", "run")
    log = log_of(Path("run"))
    assert (log[:3], [line["step"] for line in log]) == (before, [1, 2, 3, 4, 5, 6])
    old, new = saved["parts"]["generator"], torch.load("run/checkpoint.pt")["parts"]["generator"]
    assert 0 < relative_error(*(part[0]["generator.entry.weight"] for part in (new, old))) < 0.1
    assert new[2]["state"][0]["step"] == 6
    assert len(Vocoder.load("run").reconstruct(np.ones(RATE), RATE)) == RATE


def test_a_corpus_keeps_its_clips_splits_and_verdicts(copy):
    def read(name, *columns):
        rows = tables.read(Path("corpus", name), ["original"])
        return sorted([Path(row["original"]).parts[-2:], *map(row.get, columns)] for row in rows)

    def both():
        return read("manifest.tsv", "path", "split", "speaker"), read("rejected.tsv", "reason")

    before = both()
    assert [row[1] for row in before[1]] == ["too_short", "review"]
    succeed("clean", "sources", "-o", "corpus", "--min-snr", 0)
    assert both() == before
    succeed("clean", "sources", "-o", "corpus", "--min-snr", -1)
    assert both() == before
    assert all(len(audio.read(Path("corpus", row[1]))) == 17_000 for row in before[0])


@with_later_formats
def test_a_feature_file_keeps_its_pitch(stored, speech):
    features, vocoder = Features.load(stored / "pitched.safetensors"), Vocoder.load("latent")
    wanted = median_pitch(speech[RATE : 2 * RATE])
    assert np.median(features.pitch[features.pitch > 0]) == pytest.approx(wanted, rel=0.05)
    assert median_pitch(vocoder.decode(features)) == pytest.approx(wanted, rel=0.05)


@with_later_formats
def test_models_of_units_and_arrays_say_what_they_said(stored, tiny):
    said, units = np.load(stored / "said.npz"), Features.load(stored / "units.safetensors")
    made = Vocoder.load(stored / "units", **tiny).decode(units)
    assert relative_error(made, said["units"]) < 0.01
    made = Vocoder.load(stored / "arrays", precision="float32").decode(said["bands"])
    assert relative_error(made, said["arrays"]) < 0.01


@with_later_formats
def test_recorded_outputs_are_known_as_ours(copy):
    options = "--model", "run", "--encoder", "encoder", "--format", "flac"
    before = audio.read("outputs/0.flac")
    succeed("reconstruct", "sources/voice1", "-o", "outputs", *options)
    assert relative_error(audio.read("outputs/0.flac"), before) > 0.1
