"""Pitch tracks: in features, in files, and through the decoder."""

import numpy as np
import pytest
import torch
from scipy import ndimage, signal
from support import RATE, fail, relative_error, stoi, succeed

from wavlm2audio import Features, InputError, Vocoder, audio, demo_clip
from wavlm2audio.evaluation import pitch as crepe


@pytest.fixture(scope="module")
def latent():
    return Vocoder.load("latent", device="cpu", precision="float32")


@pytest.fixture(scope="module")
def features(latent, speech):
    return latent.encode(speech, RATE, with_pitch=True)


def cents_off(samples, hertz):
    heard = crepe.track(samples)
    voiced = heard.voiced[: len(hertz)] & (hertz > 0)
    assert voiced.sum() > 0.6 * np.count_nonzero(hertz)
    return np.abs(1200 * np.log2(heard.hertz[: len(hertz)][voiced] / hertz[voiced]))


def test_the_track_agrees_with_crepe_across_chunks_and_levels(vocoder, speech):
    long = np.concatenate([speech, speech / 30, speech, speech])
    track = vocoder.encode(long, RATE, with_pitch=True).pitch
    assert np.mean(cents_off(long, track[:-2]) < 50) > 0.9
    loud, quiet, *_ = map(np.count_nonzero, np.array_split(track, 4))
    assert quiet > 0.8 * loud


@pytest.mark.parametrize("semitones", [-4, 4])
def test_an_edited_track_is_what_comes_out(semitones, latent, features, speech):
    edited = features[:]
    edited.pitch = features.pitch * 2 ** (semitones / 12)
    made = latent.decode(edited)
    assert np.mean(cents_off(made, edited.pitch) < 50) > 0.85
    assert stoi(speech, made) > 0.6


def test_the_track_follows_cuts_joins_and_files(features, tmp_path):
    assert np.array_equal((features[50:] + features[:50]).pitch, np.roll(features.pitch, -100))
    features.save(tmp_path / "a.safetensors")
    assert np.array_equal(Features.load(tmp_path / "a.safetensors").pitch, features.pitch)
    with pytest.raises(InputError, match="cannot hold a pitch"):
        features.save(tmp_path / "a.npy")
    for wrong in (features.pitch[1:], features.pitch * np.nan, np.log1p(features.pitch)):
        with pytest.raises(InputError, match="Pitch"):
            features[:].pitch = wrong


def test_the_commands_take_it(tmp_path):
    stored, model = tmp_path / "a.safetensors", ["--model", "latent"]
    succeed("encode", demo_clip(), "-o", stored, *model, "--with-pitch")
    succeed("decode", stored, "-o", tmp_path / "a.wav", *model)
    succeed("reconstruct", demo_clip(), "-o", tmp_path / "b.wav", *model, "--with-pitch")
    stepwise, direct = audio.read(tmp_path / "a.wav"), audio.read(tmp_path / "b.wav")
    assert stoi(stepwise, direct) > 0.99
    succeed("reconstruct", demo_clip(), "-o", tmp_path / "plain.wav", *model)
    assert stoi(audio.read(tmp_path / "plain.wav"), direct) < 0.97
    assert "no pitch" in fail("reconstruct", demo_clip(), "-o", tmp_path / "c.wav", "--with-pitch")


def test_a_padded_batch_with_pitch_is_its_clips_alone(latent, speech):
    module, clips = latent.module, torch.tensor(speech[: 2 * RATE]).view(2, -1)
    lengths = torch.tensor([RATE, 9001])
    (given, frames), hertz = module.encode(clips, lengths), module.pitch(clips, lengths)
    together = module.generator.predict(given, frames, hertz).log_magnitude[1, :58].exp()
    clip = clips[1:, :9001]
    alone = module.generator.predict(module.encode(clip)[0], None, module.pitch(clip))
    assert relative_error(together, alone.log_magnitude[0].exp()) < 1e-4


def test_steady_noise_does_not_ring(vocoder, latent, speech):
    noise = np.random.default_rng(1).standard_normal(4 * RATE) * speech.std() / 100
    given = np.concatenate([speech[: 2 * RATE], noise])
    for model, with_pitch in ((vocoder, False), (latent, False), (latent, True)):
        made = model.reconstruct(given, RATE, with_pitch=with_pitch)[-3 * RATE :]
        hertz, power = signal.welch(made, RATE, nperseg=1024)
        excess = (power / ndimage.median_filter(power, 31))[(hertz > 500) & (hertz < 7500)]
        assert 10 * np.log10(excess.max()) < 3
