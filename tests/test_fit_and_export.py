import numpy as np
import onnxruntime
from support import RATE, fail, relative_error, stoi, succeed, tiny_encoder

from wavlm2audio import Vocoder
from wavlm2audio.inference.export import export_onnx
from wavlm2audio.training.recipe import load_recipe
from wavlm2audio.training.run import train


def test_fit_makes_a_model_for_another_family(corpus, speech, tmp_path):
    tiny_encoder("hubert", large=True).save_pretrained(tmp_path / "hubert")
    command = [
        "fit",
        "--encoder",
        tmp_path / "hubert",
        "--layers",
        "1,2",
        "--data",
        corpus,
        "-o",
        tmp_path / "model",
    ]
    printed = succeed(
        *command, "--set", "steps=8", "--set", "batch_size=4", "--set", "ramp_steps=3"
    ).out
    assert "PESQ" in printed
    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == [
        "README.md",
        "config.json",
        "model.safetensors",
    ]
    assert stoi(speech, Vocoder.load(tmp_path / "model").reconstruct(speech, RATE)) > 0.45
    assert "not empty" in fail(*command)


def test_a_time_budget_ends_the_run_and_its_decay(tiny_recipes, corpus, tmp_path, monkeypatch):
    clock = iter(np.arange(1, 1e5, 0.25))
    for module in ("run", "loop", "data.cache", "tasks.vocoder"):
        monkeypatch.setattr(
            f"wavlm2audio.training.{module}.time", type("Clock", (), {"monotonic": clock.__next__})
        )
    position = train(
        load_recipe(tiny_recipes["fast"], {"steps": None, "minutes": 0.5}), corpus, tmp_path
    )
    assert position.finished
    assert 20 < next(clock) < 30


def through_onnx(folder, samples):
    encoder, decoder = (
        onnxruntime.InferenceSession(folder / f"{name}.onnx") for name in ("encoder", "decoder")
    )
    features, loudness = encoder.run(None, {"audio": samples[None]})
    return features[0], decoder.run(None, {"features": features, "loudness": loudness})[0][0]


def test_the_exported_default_model_matches_at_any_length(speech, exported):
    vocoder = Vocoder.load(device="cpu", precision="float32")
    for samples in (
        speech[9000:9100],
        speech[:33_333],
        np.tile(speech, 2),
        (8 * speech).clip(-1, 1),
    ):
        features, made = through_onnx(exported, samples)
        assert relative_error(features, vocoder.encode(samples, RATE)) < 1e-3
        assert relative_error(made[: len(samples)], vocoder.reconstruct(samples, RATE)) < 0.02
    assert b"wavlm2audio/nn" not in (exported / "decoder.onnx").read_bytes()


def test_wavlm_and_hifigan_export_too(tiny_recipes, corpus, speech, tmp_path):
    train(load_recipe(tiny_recipes["gan"]), corpus, tmp_path / "run")
    vocoder = Vocoder.load(tmp_path / "run", device="cpu", precision="float32")
    export_onnx(vocoder.module, tmp_path)
    features, made = through_onnx(tmp_path, speech)
    assert relative_error(features, vocoder.encode(speech, RATE)) < 1e-3
    assert np.corrcoef(made[: len(speech)], vocoder.reconstruct(speech, RATE))[0, 1] > 0.9999


def test_a_fit_speaks_from_its_first_step(corpus, speech, tmp_path):
    settings = {"layers": "3", "init": "latent", "steps": 1, "batch_size": 2, "validation_clips": 1}
    train(load_recipe("fit", settings), corpus, tmp_path)
    assert stoi(speech, Vocoder.load(tmp_path).reconstruct(speech, RATE)) > 0.65
