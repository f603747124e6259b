"""The model as a torch module: batches, gradients, dtypes and compilation."""

import copy
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from support import RATE, decibels, relative_error, stoi, tiny_encoder
from torch.nn.utils.rnn import pad_sequence

from wavlm2audio import InputError, Vocoder, audio
from wavlm2audio.encoders.wav2vec import EncoderShape
from wavlm2audio.inference.batching import Batcher
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.config import ModelConfig
from wavlm2audio.storage import encoders, models
from wavlm2audio.vocoder import build_module

SPECTRAL = {"generator": {"kind": "spectral", "widths": [32, 24, 16], "blocks": [1, 1, 1]}}
HIFIGAN = {"generator": {"kind": "hifigan", "channels": 32, "block_kernels": [3, 7]}}


@pytest.fixture
def exact():
    return Vocoder.load(device="cpu", precision="float32")


@pytest.fixture
def batch(speech):
    """With something other than zeros after each clip."""
    clips = [speech[9000:][:17_003], speech[20_000:][:6400] / 50 + 0.01, speech[30_000:][:123]]
    clips = list(map(torch.tensor, clips))
    return clips, pad_sequence(clips, True, float("nan")), torch.tensor(list(map(len, clips)))


def tiny_module(family="wavlm", *, large=False, **fields):
    theirs = tiny_encoder(family, large=large)
    known = {k: v for k, v in theirs.config.to_dict().items() if hasattr(EncoderShape, k)}
    shape = EncoderShape(**known, do_normalize=large or family == "wav2vec2")
    encoder = encoders.build_encoder(shape, [1, 3], theirs.state_dict())
    module = build_module(ModelConfig(encoder=encoders.describe(encoder, family), **fields))
    module.generator.standardise(torch.randn(500, 48), 1)
    module.encoder = encoder
    return module.requires_grad_(False)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("family", ["wavlm", "wav2vec2", "hubert"])
def test_a_padded_batch_is_its_clips_alone(family, large, batch):
    clips, padded, lengths = batch
    module = tiny_module(family, large=large, **SPECTRAL)
    features, frames = module.encode(padded, lengths)
    assert frames.tolist() == [54, 20, 1]
    magnitudes = module.generator.predict(features, frames).log_magnitude.exp()
    for index, clip in enumerate(clips):
        alone, (count,) = module.encode(clip[None])
        assert relative_error(features[index, :count], alone[0]) < 1e-4
        assert not features[index, count:].any()
        wanted = module.generator.predict(alone).log_magnitude.exp()
        assert relative_error(magnitudes[index, : 2 * count], wanted[0]) < 1e-4


@pytest.mark.parametrize(
    "fields",
    [
        None,
        HIFIGAN | {"adapter": {"width": 16}},
        HIFIGAN | {"adapter": {"kind": "residual", "width": 16}, "stretched": True},
    ],
    ids=["fidelity", "paper", "published"],
)
def test_a_padded_batch_sounds_as_its_clips_do_alone(fields, exact, batch):
    clips, padded, lengths = batch
    module = tiny_module(**fields) if fields else exact.module
    made = module(padded, lengths)
    features, frames = module.encode(padded, lengths)
    spoilt = torch.where(features == 0, float("nan"), features)
    levels = torch.linspace(0.01, 0.1, features.shape[1]).expand(3, -1)
    decoded = module.decode(spoilt, frames, loudness=levels)
    for index, (clip, count) in enumerate(zip(clips, frames, strict=True)):
        assert relative_error(made[index, : len(clip)], module(clip[None])[0]) < 1e-3
        assert not made[index, len(clip) :].any()
        alone = module.decode(features[None, index, :count], loudness=levels[:1, :count])
        assert relative_error(decoded[index, : 320 * count], alone[0]) < 1e-3
        assert not decoded[index, 320 * count :].any()


def test_the_module_is_what_the_array_calls_run(exact, speech):
    module, given = exact.module, torch.tensor(speech / 4)[None]
    features, frames = module.encode(given)
    assert relative_error(features[0], exact.encode(given, RATE)) < 1e-4
    assert decibels(module.decode(features).numpy()) == pytest.approx(-26, abs=1)
    made = module.decode(features, frames, loudness=module.loudness(given))[0, : len(speech)]
    assert relative_error(made, exact.reconstruct(given, RATE)) < 1e-3


def test_gradients_match_finite_differences(exact, speech):
    module, given = exact.module.double(), torch.tensor(speech[9000:11_000]).double()[None]
    lengths = torch.tensor([1500])
    features, frames = module.encode(given, lengths)
    for function, x in (
        (lambda x: module.encode(x, lengths)[0], given),
        (lambda x: module.decode(x, frames, loudness=torch.tensor([0.5])), features),
    ):
        assert torch.autograd.gradcheck(function, x.requires_grad_(), eps=1e-8, fast_mode=True)
    assert not any(weight.requires_grad for weight in module.parameters())


@pytest.mark.parametrize("model", ["fidelity", "latent"])
def test_a_predictor_learns_through_a_waveform_loss(model, speech):
    module, target = (
        Vocoder.load(model, device="cpu").module,
        torch.tensor(speech[8000:16_000])[None],
    )
    features, level = module.encode(target)[0], module.loudness(target)
    inputs, predictor = torch.randn(1, 25, 32), torch.nn.Linear(32, 768)
    optimiser, values = torch.optim.Adam(predictor.parameters(), 2e-3), []

    def magnitudes(x):
        return torch.stft(x, 512, window=torch.hann_window(512), return_complex=True).abs() + 1e-3

    for _ in range(30):
        made = module.decode(features.mean(1) + 0.1 * predictor(inputs), loudness=level)
        loss = (magnitudes(made).log() - magnitudes(target).log()).abs().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        values.append(loss.item())
    assert values[-1] < 0.75 * values[0]
    assert all(weight.grad is None for weight in module.parameters())


def test_silence_and_padding_have_finite_gradients(exact, batch):
    given = torch.cat([batch[1], torch.zeros(1, 17_003)]).requires_grad_()
    exact.module(given, torch.cat([batch[2], torch.tensor([999])])).square().sum().backward()
    assert given.grad.isfinite().all()
    assert given.grad[0].any()
    assert not given.grad[1, 6400:].any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_it_obeys_autocast_and_to(dtype, exact, speech):
    given, lengths = torch.tensor(speech[: 2 * RATE])[None], torch.tensor([2 * RATE])
    wanted, before = exact.module(given), exact.reconstruct(given, RATE)
    with torch.autocast("cpu", dtype):
        mixed = exact.module(given, lengths)
    cast = copy.deepcopy(exact.module).to(dtype)(given.to(dtype), lengths)
    for made in (mixed, cast):
        assert relative_error(made, wanted) > 1e-4
        assert stoi(wanted[0].numpy(), made[0].numpy()) > 0.97
    exact.module.to(dtype)
    assert stoi(before, exact.reconstruct(given, RATE)) > 0.97


@pytest.mark.parametrize("name", ["fidelity", "latent"])
def test_every_tensor_follows_the_module_to_another_device(name):
    module = Vocoder.load(name, device="cpu").module.to("meta")
    given, lengths = torch.zeros(2, 999, device="meta"), torch.tensor([999, 400])
    pitch = torch.zeros(2, 8, device="meta") if module.generator.takes_pitch else None
    made = module(given, lengths, pitch=pitch)
    assert (made.shape, made.is_meta) == (given.shape, True)
    assert module.decode(*module.encode(given), loudness=0.1).is_meta


def test_it_compiles_as_one_graph(exact, batch):
    _, padded, lengths = batch
    compiled = torch.compile(exact.module, backend="aot_eager", fullgraph=True)
    assert relative_error(compiled(padded, lengths), exact.module(padded, lengths)) < 1e-3


def test_it_changes_no_global_state(speech):
    def state():
        switches = torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()
        return switches, dict(os.environ), torch.get_rng_state().tolist(), np.random.get_state()[2]

    before = state()
    Vocoder.load().module(torch.tensor(speech[:RATE])[None])
    assert state() == before


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_array_calls_follow_changed_weights(precision, speech):
    """A convolution, since its weights are packed on every processor."""
    tuned, plain = (Vocoder.load(precision=precision, tune=tune) for tune in (True, False))
    before = tuned.encode(speech[:RATE], RATE)
    for vocoder in (tuned, plain):
        weight = vocoder.module.encoder.front.convs[5].weight
        weight.data.copy_(weight.flip(0))
    after = tuned.encode(speech[:RATE], RATE)
    assert relative_error(after, plain.encode(speech[:RATE], RATE)) < 0.05
    assert relative_error(after, before) > 0.3


def test_mistakes_are_named(exact):
    module, x = exact.module, torch.zeros(2, 500)
    for message, call in {
        r"\(batch, samples\)": lambda: module.encode(x[0]),
        "torch.int16": lambda: module.encode(x.short()),
        r"from 1 to 500: \[500, 501\]": lambda: module.encode(x, torch.tensor([500, 501])),
        "one integer length": lambda: module.encode(x, torch.tensor([1.0, 0.5])),
        r"\(batch, frames, 768\)": lambda: module.decode(torch.zeros(2, 768, 9)),
        "Loudness is": lambda: module.decode(torch.zeros(2, 9, 768), loudness=torch.ones(3)),
        "Vocoder.module": lambda: exact.encode(torch.zeros(4, 500), RATE),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_chunks_and_files_that_share_batches_come_out_as_alone(exact, speech):
    batched = Vocoder(exact.module, replace(exact.runtime, batch_size=4))
    clips = [np.concatenate([speech * gain for gain in (1, 0.1, 0.5, 1)]), speech[:9001], speech]
    for call in (Vocoder.encode, Vocoder.reconstruct):
        with ThreadPoolExecutor(3) as pool:
            found = list(pool.map(call, [batched] * 3, clips, [RATE] * 3))
        for made, clip in zip(found, clips, strict=True):
            assert relative_error(made, call(exact, clip, RATE)) < 2e-3


def test_threads_that_wait_for_the_device_share_its_next_batch():
    sizes, busy = [], threading.Event()

    def network(batch, _):
        sizes.append(len(batch))
        busy.set()
        while len(sizes) == 1 and len(batcher._waiting) < 3:
            pass
        return 2 * batch

    batcher = Batcher(network, int, replace(Runtime.choose("cpu"), batch_size=8))
    with ThreadPoolExecutor(4) as pool:
        jobs = []
        for length in range(1, 5):
            jobs.append(pool.submit(list, batcher.map([np.ones(length, np.float32)])))
            busy.wait()
    assert sizes == [1, 3]
    assert [job.result()[0].tolist() for job in jobs] == [[2] * n for n in range(1, 5)]


def test_a_models_rates_are_its_own(encoder_folder, speech, tmp_path):
    encoder = encoders.EncoderSource.open(str(encoder_folder)).load([1])
    generator = HIFIGAN["generator"] | {"rates": [8, 6, 5, 2], "kernels": [16, 12, 10, 4]}
    config = ModelConfig(
        encoder=encoders.describe(encoder, str(encoder_folder)),
        generator=generator,
        rates={"output": 24_000},
    )
    models.save(build_module(config), config, tmp_path / "config.json")
    vocoder, long = Vocoder.load(tmp_path), np.resize(speech, 16 * RATE + 2)
    audio.write(tmp_path / "in.wav", long)
    vocoder.reconstruct_file(tmp_path / "in.wav", tmp_path / "out.wav")
    written = soundfile.info(tmp_path / "out.wav")
    assert (written.samplerate, written.frames) == (vocoder.sample_rate, 16 * 24_000 + 3)
    assert len(vocoder.decode(vocoder.encode(long, RATE))) == written.frames


def test_a_changed_decoder_is_saved_and_a_changed_encoder_is_not(speech, encoder_folder, tmp_path):
    vocoder, clip = Vocoder.load(device="cpu"), speech[:RATE]
    before = vocoder.reconstruct(clip, RATE)
    for _ in range(2):
        vocoder.module.generator.magnitude.bias[:20] -= 1
        vocoder.save(tmp_path / "tuned")
    saved = Vocoder.load(tmp_path / "tuned", device="cpu").reconstruct(clip, RATE)
    assert np.array_equal(saved, vocoder.reconstruct(clip, RATE))
    assert relative_error(saved, before) > 0.1
    with pytest.raises(InputError, match="not empty"):
        vocoder.save(encoder_folder)
    vocoder.module.encoder.position.bias += 1
    with pytest.raises(InputError, match="encoder's weights have changed"):
        vocoder.save(tmp_path / "other")
