"""Decoders for arrays, for units, and for encoders that transformers runs."""

import json
import shutil
from pathlib import Path

import librosa
import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import interp1d
from scipy.ndimage import uniform_filter
from support import RATE, decibels, fail, relative_error, stoi, succeed, tiny_encoder

from wavlm2audio import Converter, Features, InputError, Layers, Vocoder, audio
from wavlm2audio.corpus.clips import Clip
from wavlm2audio.dsp.retiming import Retimer
from wavlm2audio.dsp.waveform import resample
from wavlm2audio.model.units import Codebook
from wavlm2audio.training.data import arrays

BRIEF = "--set", "steps=2", "--set", "batch_size=2", "--set", "imitates=false"
EXACT = "--precision", "float32"


def mel(samples):
    """(80, frames), at 86.13 frames a second."""
    at_22k = resample(samples, RATE, 22_050)
    bands = librosa.feature.melspectrogram(
        y=at_22k, sr=22_050, n_fft=1024, hop_length=256, n_mels=80, power=1
    )
    return np.log(bands + 1e-5)


@pytest.fixture(scope="module")
def varied(tmp_path_factory, speech):
    """Clips of many lengths, levels and voices."""
    folder, random = tmp_path_factory.mktemp("varied"), np.random.default_rng(0)
    for index in range(16):
        spoken = resample(speech, RATE * random.uniform(0.7, 1.3)) * random.uniform(0.1, 1)
        spoken[:4000] *= index % 3 > 0  # Digital silence, at the features' floor.
        audio.write(folder / f"{index % 4}/{index}.flac", spoken[: random.integers(2, 5) * 15_321])
    return folder


def features_of(corpus, folder, compute, suffix=".npy"):
    for path in corpus.rglob("*.flac"):
        (target := (folder / path.relative_to(corpus)).with_suffix(suffix)).parent.mkdir(
            parents=True, exist_ok=True
        )
        array = compute(audio.read(path))
        np.save(target, array) if suffix == ".npy" else torch.save(torch.tensor(array), target)
    return folder


@pytest.fixture(scope="module")
def mel_model(tmp_path_factory, varied):
    folder = tmp_path_factory.mktemp("mel")
    mels = features_of(varied, folder / "mels", lambda x: mel(x)[None], ".pt")
    quick = "--set", "model.generator.iterations=2", *BRIEF
    said = succeed("fit", "--features", mels, "--data", varied, "-o", folder / "model", *quick).err
    assert "80 values at 86.1328 frames a second" in said
    return folder / "model"


def test_mel_bands_decode_in_time_and_at_their_own_level(mel_model, speech, tmp_path):
    vocoder, long = Vocoder.load(mel_model), np.tile(speech, 4)
    assert vocoder.config.generator.shortcut
    for samples in (speech, speech / 8, long):
        made = vocoder.decode(mel(samples))
        assert 0 <= len(made) - len(samples) < 200
        assert stoi(samples[-3 * RATE :], made[len(samples) - 3 * RATE :]) > 0.9
        assert abs(decibels(made) - decibels(samples)) < 3
    assert np.array_equal(vocoder.decode(mel(speech).T), vocoder.decode(mel(speech)))
    fuller = mel(speech) + 9 * (librosa.mel_frequencies(82, fmax=11_025)[:-2, None] > 8000)
    assert np.array_equal(vocoder.decode(fuller), vocoder.decode(mel(speech)))

    np.save(tmp_path / "a.npy", mel(speech))
    audio.write(said := tmp_path / "said.wav", speech)
    for extra in ((), ("--pitch", said)):
        succeed(
            "decode", tmp_path / "a.npy", "-o", tmp_path / "a.wav", "--model", mel_model, *extra
        )
        assert stoi(speech, audio.read(tmp_path / "a.wav")) > 0.8
    for command in (["reconstruct"], ["encode"]):
        assert "has no encoder" in fail(*command, said, "-o", tmp_path / "b", "--model", mel_model)
    with pytest.raises(InputError, match="with an encoder"):
        Converter.load(mel_model)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x[:64], r"shaped \(64, \d+\).*\(frames, 80\)"),
        (lambda x: 20 * x, "unlike those"),
        (lambda x: (x - x.mean()) / x.std(), "louder than full scale"),
        (np.exp, "same logarithm"),
        (lambda x: x.astype(int), "floating-point"),
        (lambda x: x * np.nan, "NaN"),
    ],
)
def test_other_arrays_are_refused(mel_model, speech, change, cause):
    with pytest.raises(InputError, match=cause):
        Vocoder.load(mel_model).decode(change(mel(speech)))


def test_another_logarithm_is_named_and_a_smooth_prediction_is_not(mel_model, speech, tmp_path):
    def said(array):
        np.save(source := tmp_path / "a.npy", array)
        return succeed("decode", source, "-o", tmp_path / "a.wav", "--model", mel_model).err

    assert "same logarithm" in said(mel(speech) / np.log(10) - 3)
    assert "Warning" not in said(uniform_filter(mel(speech), (3, 5)))
    vocoder, stored = Vocoder.load(mel_model), tmp_path / "a.npy"
    assert np.array_equal(vocoder.decode(stored), vocoder.decode(np.load(stored)))


def test_the_module_and_its_export_take_the_arrays_as_they_are(mel_model, speech, tmp_path):
    vocoder = Vocoder.load(mel_model, precision="float32")
    module, values = vocoder.module, torch.tensor(mel(speech).T)[None]
    pitch = module.pitch(torch.tensor(speech)[None])
    batch = values.repeat(2, 1, 1).requires_grad_()
    made = module.decode(batch, torch.tensor([values.shape[1], 200]))
    alone = module.decode(values[:, :200])[0]
    assert stoi(alone.numpy(), made[1].detach().numpy()) > 0.99
    assert not made[1, len(alone) :].any()
    made.abs().mean().backward()
    assert batch.grad[0].any() and not batch.grad[1, 200:].any()

    succeed("export", mel_model, "-o", tmp_path, "--with-pitch")
    inputs = {"features": values.numpy(), "pitch": pitch.numpy()}
    exported = onnxruntime.InferenceSession(tmp_path / "decoder.onnx").run(None, inputs)[0][0]
    wanted = vocoder.decode(values[0], pitch=pitch)
    assert len(exported) == len(wanted)
    assert stoi(wanted, exported) > 0.98


def test_every_bad_pair_is_named_before_training(varied, tmp_path):
    good = features_of(varied, tmp_path / "good", lambda x: np.ones((len(x) // 320, 9)))

    def refusal(name, array):
        shutil.copytree(good, bad := tmp_path / "bad", dirs_exist_ok=True)
        (bad / name).unlink() if array is None else np.save(bad / name, array)
        said = fail("fit", "--features", bad, "--data", varied, "-o", tmp_path / "model")
        assert not (tmp_path / "model/.fit/log.jsonl").exists()
        return " ".join(said.split())

    assert "1 of 16 clips have no array" in (said := refusal("1/5.npy", None)) and "1/5" in said
    assert "2/6.npy: 0.80 s, for" in refusal("2/6.npy", np.ones((40, 9)))
    assert "3/7.npy: (95, 8)" in refusal("3/7.npy", np.ones((95, 8)))
    assert "integers, unlike" in refusal("3/7.npy", np.ones((95, 9), int))


FRAMES = {
    "centred": lambda n, hop: 1 + n // hop,
    "whole windows": lambda n, hop: (n - hop * 5 // 4) // hop + 1,
    "rounded up": lambda n, hop: -(-n // hop),
}


def surveyed(monkeypatch, shapes, seconds, frame_rate=None):
    clips = [Clip(Path(__file__), str(i), "", seconds=s) for i, s in enumerate(seconds)]
    files = {clip.name: Path(clip.name) for clip in clips}
    monkeypatch.setattr(arrays, "map_array", lambda p: np.broadcast_to(0.0, shapes[int(p.name)]))
    return arrays.survey(files, clips, frame_rate).layout


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.sampled_from([(24_000, 256), (22_050, 256), (16_000, 320), (24_000, 1920), (16_000, 80)]),
    st.sampled_from(list(FRAMES)),
    st.sampled_from([(), (100,), (8, 64)]),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_rate_and_the_axis_follow_from_the_lengths(rates, padding, frame, last, seed):
    rate, hop = rates
    samples = np.random.default_rng(seed).integers(rate, 12 * rate, 40)
    counts = [FRAMES[padding](int(n), hop) for n in samples]
    shapes = [(1, *frame, n) if last else (n, *frame) for n in counts]
    with pytest.MonkeyPatch.context() as patch:
        layout = surveyed(patch, shapes, samples / rate)
    assert (layout.frame_rate, layout.shape) == (rate / hop, frame)
    assert layout.time_axis == len(frame) * last


def test_unusual_padded_and_ambiguous_arrays(monkeypatch):
    seconds = np.linspace(2, 9, 30)
    odd = surveyed(monkeypatch, [(round(55.5 * s), 4) for s in seconds], seconds)
    assert odd.frame_rate == pytest.approx(55.5, abs=0.05)
    for shape, lengths, cause in (
        ((1500, 512), seconds, "padded"),
        ((80, 200), [4] * 30, "20 or 50"),
    ):
        with pytest.raises(InputError, match=cause):
            surveyed(monkeypatch, [shape] * 30, lengths)
    assert surveyed(monkeypatch, [(1500, 512)] * 30, seconds, 50).shape == (512,)
    assert surveyed(monkeypatch, [(80, 200)] * 30, [4] * 30, 50).shape == (80,)
    with pytest.raises(InputError, match="need 10 to 200"):
        surveyed(monkeypatch, [(round(500 * s), 4) for s in seconds], seconds)


@pytest.mark.parametrize("rate", [12.5, 50, 75, 22_050 / 256, 200])
def test_retiming_is_interpolation_whole_or_in_windows(rate):
    values = np.random.default_rng(0).standard_normal((333, 3)).astype(np.float32)
    retimer = Retimer(rate, 50, discrete=False)
    whole = retimer(torch.tensor(values)[None])[0]
    times = (np.arange(len(whole) * retimer.stack) + 0.5) / (50 * retimer.stack)
    ends = {"bounds_error": False, "fill_value": (values[0], values[-1])}
    wanted = interp1d((np.arange(333) + 0.5) / rate, values, axis=0, **ends)(times)
    assert relative_error(whole.reshape(-1, 3), wanted) < 1e-5
    windows = [
        retimer.window(values, at, min(at + 7, len(whole))) for at in range(0, len(whole), 7)
    ]
    assert relative_error(torch.cat(windows), whole) < 1e-5


def test_a_codecs_units_are_embedded_and_a_run_on_them_resumes(varied, speech, tmp_path):
    def units(samples):
        levels = resample(samples, RATE, 24_000)[: len(samples) * 3 // 640 * 320].reshape(-1, 320)
        return np.stack([np.log(levels.std(1) + 1e-4) * -8, levels.argmax(1)]).astype(np.int16)

    folder = features_of(varied, tmp_path / "units", units)
    command = "train", "fit", "--data", varied, "-o", tmp_path / "run", "--init", "latent", *BRIEF
    assert "2 codebook(s) of 400 units at 75 frames" in succeed(*command, "--features", folder).err
    succeed(*command, "--features", folder.rename(tmp_path / "moved"))
    vocoder = Vocoder.load(tmp_path / "run")
    assert vocoder.config.arrays.shape == (2,)
    assert abs(len(vocoder.decode(units(speech))) - len(speech)) < 320
    assert vocoder.module.decode(torch.tensor(units(speech).T)[None]).isfinite().all()
    with pytest.raises(InputError, match="knows units 0 to 399"):
        vocoder.decode(units(speech) + 400)


def test_a_recipe_that_cannot_use_arrays_says_so(varied, tmp_path):
    options = "--features", tmp_path, "--data", varied, "-o", tmp_path / "run"
    assert "takes no features" in fail("train", "converter", *options)


def test_k_means_finds_separate_clusters():
    centres = 10 * torch.randn(3, 5)
    frames = centres.repeat(300, 1) + torch.randn(900, 5)
    (codebook := Codebook(12, 5)).fit(frames)
    units = codebook(frames)[:, 0]
    assert torch.equal(units, torch.cdist(frames, codebook.centroids).argmin(1))
    assert len(units.unique()) == 12
    assert (frames - codebook.centroids[units]).square().mean() < 0.8


def test_learned_units_are_integers_in_every_file(encoder_folder, varied, speech, tmp_path):
    audio.write(source := tmp_path / "a.wav", np.tile(speech, 3))
    options = "--encoder", encoder_folder, "--layers", 2, "--units", 20, *BRIEF
    succeed("fit", *options, "--data", varied, "-o", tmp_path / "model")
    model = "--model", tmp_path / "model"
    for name in ("a.npy", "a.safetensors"):
        succeed("encode", source, "-o", tmp_path / name, *model)
        succeed("decode", tmp_path / name, "-o", tmp_path / "b.wav", *model)
    units = Features.load(tmp_path / "a.safetensors").values
    assert units.dtype == np.int64 and set(units.ravel()) <= set(range(20))
    assert np.array_equal(np.load(tmp_path / "a.npy"), units)
    vocoder = Vocoder.load(tmp_path / "model")
    assert len(vocoder.decode(units[:, 0].tolist())) == 320 * len(units)
    assert len(vocoder.reconstruct(speech, RATE, with_pitch=True)) == len(speech)
    vocoder.module.codebook.centroids.add_(1)
    with pytest.raises(InputError, match="same units"):
        vocoder.decode(Features.load(tmp_path / "a.safetensors"))


FAMILIES = {
    "whisper": (
        {"d_model": 48, "encoder_layers": 3, "encoder_attention_heads": 4, "decoder_layers": 1}
        | {"decoder_attention_heads": 4, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64},
        "WhisperFeatureExtractor",
    ),
    "wav2vec2-bert": ({}, "SeamlessM4TFeatureExtractor"),
    "data2vec-audio": ({"num_conv_pos_embeddings": 3}, "Wav2Vec2FeatureExtractor"),
    "unispeech-sat": ({"large": True}, "Wav2Vec2FeatureExtractor"),
}


def saved(family, folder):
    changes, extractor = FAMILIES[family]
    parts = tiny_encoder(family, **changes), getattr(transformers, extractor)()
    for part in parts:
        part.save_pretrained(folder)
    return parts


@pytest.mark.parametrize("family", FAMILIES)
def test_encode_writes_what_transformers_gives(family, speech, tmp_path):
    model, extractor = saved(family, tmp_path / family)
    length = 27 * RATE if family == "whisper" else 50_111
    audio.write(source := tmp_path / "a.wav", np.resize(speech / 20 + 0.01, length))
    inputs = extractor(audio.read(source), sampling_rate=RATE, return_tensors="pt")
    with torch.no_grad():
        encoder = model.get_encoder() if family == "whisper" else model
        wanted = torch.cat(encoder(**inputs, output_hidden_states=True).hidden_states)
    command = "encode", source, "-o", tmp_path / "a.npy", "--encoder", tmp_path / family, *EXACT
    for layers, chosen in (("0-3", wanted), ("2", wanted[2]), ("0", wanted[0])):
        succeed(*command, "--layers", layers)
        found = np.load(tmp_path / "a.npy")
        assert found.shape == (*chosen.shape[:-2], -(-length // 320), 48)
        frames = min(found.shape[-2], chosen.shape[-2])
        assert found.shape[-2] - frames <= 2
        assert relative_error(found[..., :frames, :], chosen[..., :frames, :]) < 1e-4


def test_an_encoder_of_another_rate_is_stretched_to_ours(speech, tmp_path):
    model = tiny_encoder("data2vec-audio", num_conv_pos_embeddings=3, conv_stride=(10,) + (2,) * 6)
    for part in (model, extractor := transformers.Wav2Vec2FeatureExtractor()):
        part.save_pretrained(tmp_path)
    with torch.no_grad():
        inputs = extractor(clip := speech[:32_000], sampling_rate=RATE, return_tensors="pt")
        own = model(**inputs, output_hidden_states=True).hidden_states[2][0].numpy()
    assert len(own) == 49
    centres = (np.arange(100) + 0.5) * len(own) / 100 - 0.5
    wanted = np.stack([np.interp(centres, range(len(own)), column) for column in own.T], 1)
    found = Layers(tmp_path, 2, precision="float32").encode(clip, RATE)
    assert relative_error(found, wanted) < 1e-3


def test_a_whisper_model_reads_what_encode_wrote(varied, speech, tmp_path):
    saved("whisper", encoder := tmp_path / "whisper")
    options = "--encoder", encoder, "--layers", 1
    succeed("fit", *options, "--data", varied, "-o", tmp_path / "model", *BRIEF)
    audio.write(source := tmp_path / "a.wav", np.resize(speech, 40 * RATE + 7))
    succeed("encode", source, "-o", tmp_path / "a.safetensors", *options)
    vocoder = Vocoder.load(tmp_path / "model")
    assert len(vocoder.decode(Features.load(tmp_path / "a.safetensors"))) == 40 * RATE + 7
    assert len(vocoder.reconstruct(speech[:100], RATE)) == 100


def test_no_normalize_feeds_raw_audio(speech, tmp_path):
    (model := tiny_encoder("wavlm", large=True)).save_pretrained(tmp_path)
    quiet = speech[:32_000] / 30 + 0.01
    with torch.no_grad():
        padded = torch.tensor(np.pad(quiet, 40))[None]
        wanted = model(padded, output_hidden_states=True).hidden_states[2]
    raw, usual = (Layers(tmp_path, 2, normalize=n, precision="float32") for n in (False, True))
    assert relative_error(raw.encode(quiet, RATE), wanted) < 1e-4
    assert relative_error(usual.encode(quiet, RATE), wanted) > 0.1
    assert not raw.config.gives(usual.config)


def test_a_repositorys_code_and_missing_weights_are_refused(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": own}))
    with pytest.raises(InputError, match="never run"):
        Layers(tmp_path, 1)
    assert not (tmp_path / "ran").exists()

    model, _ = saved("data2vec-audio", tmp_path)
    kept = {name: x for name, x in model.state_dict().items() if "layers.0.attention" not in name}
    model.save_pretrained(tmp_path, state_dict=kept)
    with pytest.raises(InputError, match=r"no weights for encoder\.layers\.0"):
        Layers(tmp_path, 1)
