"""The bundled model, through the Python interface."""

import json
import shutil

import numpy as np
import pesq
import pytest
import soxr
import torch
import transformers
from safetensors.numpy import load_file
from support import RATE, decibels, stoi

from wavlm2audio import Features, InputError, Vocoder
from wavlm2audio.inference import compatibility
from wavlm2audio.storage import models


@pytest.fixture(scope="module")
def rebuilt(vocoder, speech):
    return vocoder.reconstruct(speech, RATE)


@pytest.fixture(scope="module")
def states(speech):
    model = transformers.Wav2Vec2Model.from_pretrained("facebook/wav2vec2-base-960h")
    inputs = torch.tensor((speech - speech.mean()) / speech.std())[None]
    with torch.no_grad():
        return {
            padding: model(
                torch.nn.functional.pad(inputs, (padding, padding)), output_hidden_states=True
            ).hidden_states
            for padding in (0, 40)
        }


def test_speech_comes_back(speech, rebuilt):
    assert rebuilt.shape == speech.shape
    assert rebuilt.dtype == np.float32
    assert pesq.pesq(RATE, speech, rebuilt, "wb") > 2.6
    assert stoi(speech, rebuilt) > 0.93
    assert decibels(rebuilt) == pytest.approx(decibels(speech), abs=0.3)


def test_there_is_no_lag(speech, rebuilt):
    likeness = [np.dot(np.roll(rebuilt, lag), speech) for lag in range(-200, 201)]
    assert abs(np.argmax(likeness) - 200) <= 1


def test_reconstruct_is_encode_then_decode(vocoder, speech, rebuilt):
    np.testing.assert_allclose(vocoder.decode(vocoder.encode(speech, RATE)), rebuilt, atol=1e-3)
    long = np.tile(speech, 4)[:-77]
    stepwise, direct = vocoder.decode(vocoder.encode(long, RATE)), vocoder.reconstruct(long, RATE)
    assert len(stepwise) == len(direct) == len(long)
    assert stoi(long, stepwise) > stoi(long, direct) - 0.01


@pytest.mark.parametrize("length", [1, 2, 319, 320, 399, 401, 4321, 240_000, 240_001])
def test_any_length_is_kept(length, vocoder, speech):
    made = vocoder.reconstruct(np.resize(speech[8000:], length), RATE)
    assert len(made) == length
    assert np.isfinite(made).all()


def test_torch_audio_at_another_rate(vocoder, speech):
    made = vocoder.reconstruct(torch.tensor(soxr.resample(speech, RATE, 44_100))[None], 44_100)
    assert abs(len(made) - len(speech)) <= 1
    assert stoi(speech, made) > 0.93


@pytest.mark.parametrize("offset", [0, 0.2])
def test_silence_stays_silent(offset, vocoder):
    assert np.abs(vocoder.reconstruct(np.full(RATE, offset), RATE)).max() < 1e-6


@pytest.mark.parametrize("seconds", [3, 25])
@pytest.mark.parametrize("floor", [0, 1e-4])
def test_a_pause_stays_quiet(seconds, floor, vocoder, speech):
    pause = floor * np.random.default_rng(0).standard_normal(seconds * RATE)
    given = np.concatenate([speech, pause, speech])
    for made in (vocoder.reconstruct(given, RATE), vocoder.decode(vocoder.encode(given, RATE))):
        inside = made[len(speech) + RATE // 4 : -len(speech) - RATE // 4]
        assert max(map(decibels, np.array_split(inside, 10 * seconds))) < decibels(speech) - 45


@pytest.mark.parametrize(
    "change",
    [lambda x: x / 1000, lambda x: (x * 8).clip(-1, 1), lambda x: x / 2 + 0.3],
    ids=["quiet", "clipped", "offset"],
)
def test_loudness_is_kept_without_clipping(change, vocoder, speech):
    given = change(speech)
    made = vocoder.reconstruct(given, RATE)
    assert decibels(made) == pytest.approx(decibels(given - given.mean()), abs=1)
    assert np.abs(made).max() < 1
    assert stoi(given, made) > 0.88


def test_chunks_meet_without_a_seam(vocoder):
    time = np.arange(40 * RATE) / RATE
    phase = 2 * np.pi * (140 * time + 3 * np.sin(2 * np.pi * time))
    vowel = 0.05 * sum(np.sin(k * phase) / k for k in range(1, 20))
    levels = np.array([decibels(x) for x in vocoder.reconstruct(vowel, RATE).reshape(-1, 800)])
    # The vowel repeats each second, so each seam is compared with the same moment elsewhere.
    seconds = levels.reshape(40, 20)[1:-1]
    assert np.abs(seconds - np.median(seconds, 0)).max() < 2


def test_long_speech_does_not_drift(vocoder, speech, rebuilt):
    made = vocoder.reconstruct(np.tile(speech, 8), RATE)
    assert min(stoi(speech, part) for part in np.split(made, 8)) > stoi(speech, rebuilt) - 0.015


def test_a_bare_array_sounds_like_the_round_trip(vocoder, speech, rebuilt):
    made = vocoder.decode(torch.tensor(np.asarray(vocoder.encode(speech, RATE))))
    assert np.corrcoef(made[: len(speech)], rebuilt)[0, 1] > 0.99


@pytest.mark.parametrize("padding", [0, 40])
def test_transformers_hidden_states_decode(padding, vocoder, speech, states):
    for form in (states[padding], torch.cat(states[padding]).numpy(), states[padding][0]):
        assert stoi(speech[40 - padding :], vocoder.decode(form)) > 0.93


def test_loudness_survives_cuts_and_stretches(vocoder, speech):
    features = vocoder.encode(speech / 10, RATE)
    wanted = decibels(speech[50 * 320 : 150 * 320] / 10)
    assert decibels(vocoder.decode(features[50:150])) == pytest.approx(wanted, abs=2)
    slow = vocoder.decode(features[np.repeat(np.arange(50, 150), 2)])
    assert len(slow) == 200 * 320
    assert decibels(slow) == pytest.approx(wanted, abs=4)


def test_cut_and_noisy_features_still_sound_good(vocoder, speech):
    features = vocoder.encode(speech, RATE)
    noise = np.random.default_rng(0).normal(0, 0.05 * features.values.std(), features.shape)
    noisy = vocoder.decode(features.with_values(features.values + noise))
    assert stoi(speech, noisy) > 0.93
    assert stoi(speech[80 * 320 :], vocoder.decode(features[80:180])) > 0.93


@pytest.mark.parametrize("layer", [1, 2, 6, 12])
def test_another_layer_is_refused(layer, vocoder, states):
    with pytest.raises(
        InputError, match=r"not from facebook/wav2vec2-base-960h, layer 0.*wavlm2audio fit"
    ):
        vocoder.decode(states[0][layer][0])


def test_wrong_arrays_are_refused(vocoder, speech):
    values = vocoder.encode(speech, RATE).values
    random = np.random.default_rng(0)
    cases = {
        "Transpose": values.T,
        r"\(100, 1024\).*768": np.ones((100, 1024), np.float32),
        "no frames": values[:0],
        "NaN": np.where(values > 1, np.nan, values),
        "another encoder": values[:, random.permutation(768)],
        "is not from": random.standard_normal(values.shape) * values.std(),
        "not from": np.zeros_like(values),
    }
    for message, array in cases.items():
        with pytest.raises(InputError, match=message):
            vocoder.decode(array)


def test_unusual_features_of_the_right_layer_are_accepted(vocoder, speech):
    values = vocoder.encode(speech, RATE).values
    noisy = values + 0.2 * values.std() * np.random.default_rng(0).standard_normal(values.shape)
    silent = vocoder.encode(np.zeros(RATE), RATE).values
    for array in (
        values[100:101],
        noisy,
        (values[1:] + values[:-1]) / 2,
        silent,
        values.astype(np.float16),
    ):
        assert len(vocoder.decode(array)) == 320 * len(array)


def test_a_feature_file_is_ordinary_safetensors(vocoder, speech, tmp_path):
    features = vocoder.encode(speech, RATE)
    features.save(tmp_path / "a.safetensors")
    tensors = load_file(tmp_path / "a.safetensors")
    assert set(tensors) == {"features", "loudness"}
    assert np.array_equal(tensors["features"], features.values)
    assert np.ptp(tensors["loudness"]) == 0
    loaded = Features.load(tmp_path / "a.safetensors")
    assert (loaded.samples, loaded.origin) == (len(speech), features.origin)


def test_features_fused_with_other_weights_are_refused(vocoder):
    encoder = vocoder.config.encoder.model_copy(update={"layers": (4, 5)})
    old, new = (
        vocoder.origin.model_copy(update={"encoder": encoder, "weights": w})
        for w in [(0.5, 0.5), (0.8, 0.2)]
    )
    with pytest.raises(InputError, match=r"\[0.5, 0.5\].*\[0.8, 0.2\]"):
        compatibility.check_origin(old, new)
    with pytest.raises(InputError, match=r"layers 4,5.*layer 0.*fit --encoder \S+ --layers 4,5"):
        compatibility.check_origin(old, vocoder.origin)


def test_damaged_and_newer_models_are_explained(tmp_path):
    model = shutil.copytree(models.BUNDLED / "fidelity", tmp_path / "model")
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100_000])
    with pytest.raises(InputError, match=r"model\.safetensors.*damaged"):
        Vocoder.load(model)
    (model / "config.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade"):
        Vocoder.load(model)
    with pytest.raises(InputError, match=r"one of: .*fidelity"):
        Vocoder.load("fidelty")


def test_the_bundled_weights_stay_small():
    assert sum(path.stat().st_size for path in models.BUNDLED.rglob("*.safetensors")) < 56e6


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [
        ("generator", "blocks", [10**8, 2, 2]),
        ("generator", "widths", [10**10, 256, 160]),
        ("unmixer", "groups", 7),
        ("encoder", "layers", [10**9]),
        ("rates", "frames", 7),
    ],
)
def test_an_impossible_configuration_is_refused(part, name, value, tmp_path):
    config = json.loads((models.BUNDLED / "fidelity/config.json").read_text())
    config.setdefault(part, {})[name] = value
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=f"{part}|{name}"):
        Vocoder.load(tmp_path)


def test_an_array_of_a_negative_size_is_refused(vocoder, tmp_path):
    np.save(path := tmp_path / "a.npy", np.ones((10, 768), np.float32))
    path.write_bytes(path.read_bytes().replace(b"(10,", b"(-1,"))
    with pytest.raises(InputError, match="damaged"):
        list(vocoder.decode_stream(path))


def test_a_batch_is_refused_as_one(vocoder, speech):
    values = vocoder.encode(speech, RATE).values
    clips = np.stack([values[13 * index :][:60] for index in range(13)])
    for batch in (clips, clips[:4], clips[:, None], [values, values[:9]], clips[[0] * 13]):
        with pytest.raises(InputError, match=r"batch.*Vocoder\.module"):
            vocoder.decode(batch)
    for empty in ([], vocoder.encode(speech[:999], RATE)[:0]):
        with pytest.raises(InputError, match="no frames"):
            vocoder.decode(empty)


def test_latent_tells_its_neighbouring_layers_from_noise(states):
    latent, own = Vocoder.load("latent"), states[40][4][0, :150]
    for layer in (1, 2, 3, 5, 6, 7):
        with pytest.raises(InputError, match="another encoder or layer"):
            latent.decode(states[40][layer][0, :150])
    axes = torch.linalg.svd(own)[2][:32]
    for given in (own + 0.4 * own.std() * torch.randn_like(own), own @ axes.T @ axes):
        assert len(latent.decode(given)) == 150 * 320


@pytest.mark.parametrize("hum", [0, 1])
def test_a_long_pause_in_a_bare_array_stays_quiet(hum, vocoder, speech):
    noise = np.random.default_rng(0).standard_normal(22 * RATE)
    pause = 1e-3 * (noise + 3 * hum * np.sin(2 * np.pi * 50 * np.arange(len(noise)) / RATE))
    made = vocoder.decode(vocoder.encode(np.concatenate([speech, pause, speech]), RATE).values)
    first, inside = made[: len(speech)], made[len(speech) + 4000 :][: len(pause) - 8000]
    assert max(map(decibels, np.array_split(inside, 200))) < decibels(first) - 20
    assert min(stoi(speech, first), stoi(speech, made[len(speech) + len(pause) :])) > 0.92


def test_a_held_vowel_in_a_bare_array_is_no_pause(vocoder):
    phase = 2 * np.pi * 180 * np.arange(3 * RATE) / RATE
    vowel = 0.05 * sum(np.sin(k * phase) / k for k in range(1, 20))
    assert decibels(vocoder.decode(vocoder.encode(vowel, RATE).values)) > -30


def test_features_join_become_tensors_and_load_from_bare_arrays(vocoder, speech, tmp_path):
    loud, quiet = (vocoder.encode(gain * speech[: 2 * RATE], RATE) for gain in (1, 0.1))
    first, second = np.split(vocoder.decode(loud + quiet), 2)
    assert decibels(first) - decibels(second) == pytest.approx(20, abs=2)
    assert np.array_equal(torch.as_tensor(loud), loud.values)
    loud.save(tmp_path / "a.npy")
    loaded = Features.load(tmp_path / "a.npy")
    assert np.array_equal(vocoder.decode(loaded), vocoder.decode(loud.values))
    with pytest.raises(InputError, match="different models"):
        Features.concatenate([loud, loaded])
