"""The authors' checkpoint, by way of a stand-in with its layout, and their protocol."""

import runpy

import numpy as np
import pytest
import torch
from support import RATE, fail, stoi, succeed

from wavlm2audio import Vocoder, audio, demo_clip
from wavlm2audio.inference import chunks
from wavlm2audio.published import protocol as published


@pytest.fixture(scope="module")
def stand_in(shared):
    return runpy.run_path(shared / "published-checkpoint/stand_in.py")["checkpoint"](0)


def test_the_stand_in_gives_the_authors_output(shared, stand_in, tmp_path):
    folder, model = shared / "published-checkpoint", tmp_path / "model.pt"
    torch.save(stand_in, model)
    for protocol in ("default", "published"):
        options = ["--model", model, "--precision", "float32", "--protocol", protocol]
        succeed("reconstruct", folder / "input.wav", "-o", tmp_path / "out.wav", *options)
        made = audio.read(tmp_path / "out.wav")
        assert np.corrcoef(made, np.load(folder / "expected.npy").ravel())[0, 1] > 0.9999


def test_the_other_forms_of_the_checkpoint_load(stand_in, speech, tmp_path):
    def old(name):
        name = name.replace("parametrizations.weight.original0", "weight_g")
        return "module." + name.replace("parametrizations.weight.original1", "weight_v")

    state = {old(name): tensor for name, tensor in stand_in["generator_state_dict"].items()}
    state["module.layer_weights"] = state["module.layer_weights"][:9].clone()
    torch.save({"model_state_dict": state, "config": {"hidden": 1}}, tmp_path / "model.pt")
    vocoder = Vocoder.load(tmp_path / "model.pt")
    assert vocoder.config.encoder.layers == tuple(range(4, 13))
    assert len(vocoder.reconstruct(speech[:100], RATE)) == 100
    assert len(vocoder.decode(vocoder.encode(speech[:5000], RATE))) == 5000


def test_another_kind_of_checkpoint_is_refused(tmp_path):
    torch.save({"weights": torch.ones(1)}, tmp_path / "model.pt")
    error = fail(
        "reconstruct", demo_clip(), "-o", tmp_path / "a.wav", "--model", tmp_path / "model.pt"
    )
    assert "no generator_state_dict" in error


def test_the_published_chunks_are_ten_seconds_with_hann_fades_over_a_quarter():
    seen = []

    def rebuild(chunk):
        seen.append((int(chunk[0]), len(chunk)))
        return np.full(len(chunk), len(seen) - 1, np.float32)

    parts = chunks.split([np.arange(20 * RATE, dtype=np.float32)], published.CHUNKS, RATE)
    joined = np.concatenate(list(chunks.join(map(rebuild, parts), published.CHUNKS, RATE)))
    assert seen == [(0, 160_000), (120_000, 160_000), (240_000, 80_000)]
    np.testing.assert_allclose(joined[120_000:160_000], np.hanning(80_000)[:40_000], atol=1e-4)


def test_the_published_protocol_sets_the_peak(vocoder, speech):
    long = np.tile(speech, 3) / 10
    made = vocoder.reconstruct(long, RATE, protocol="published")
    assert len(made) == len(long)
    assert np.abs(made).max() == pytest.approx(0.95)
    assert stoi(long, made) > 0.9
    assert not vocoder.reconstruct(np.zeros(RATE), RATE, protocol="published").any()
