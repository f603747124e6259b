import librosa
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RATE, relative_error, stoi
from torch.nn import functional

from wavlm2audio.dsp import mel, spectrum, stft
from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.generators.hifigan import HifiGan
from wavlm2audio.generators.losses import modulation_loss, target_spectrum
from wavlm2audio.generators.postfilter import sharpen
from wavlm2audio.inference.tuning import tune
from wavlm2audio.model.config import CHUNKS, HifiGanConfig
from wavlm2audio.model.fusion import Fusion
from wavlm2audio.nn.layers import Conv, Linear
from wavlm2audio.training.losses import audio as losses
from wavlm2audio.training.losses import discriminators
from wavlm2audio.training.muon import orthogonalise


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(70, 400), st.sampled_from([1, 3, 68]), st.integers(1, 2), st.booleans())
def test_plain_and_tuned_convolutions_are_torchs(length, kernel, stride, same):
    conv = Conv(72, 4, kernel, stride=stride, groups=2, same=same, gelu=True)
    x = torch.randn(2, length, 72)
    wanted = functional.conv1d(x.mT, conv.weight, conv.bias, stride, conv.padding, groups=2)
    for layer in (conv, tune(conv)):
        found = layer(x)
        torch.testing.assert_close(
            found, functional.gelu(wanted).mT[:, :length], atol=1e-5, rtol=1e-4
        )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(3, 90), st.booleans())
def test_the_halving_convolution_is_torchs(length, bias):
    conv, x = Conv(8, 4, 3, stride=2, same=False, bias=bias), torch.randn(1, length, 8)
    wanted = functional.conv1d(x.mT, conv.weight, conv.bias, 2).mT
    torch.testing.assert_close(tune(conv)(x), wanted, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("length", range(33, 39))
def test_the_wide_three_tap_convolution_is_torchs(length):
    conv, x = Conv(512, 4, 3), torch.randn(1, length, 512)
    wanted = functional.conv1d(x.mT, conv.weight, conv.bias, padding=1).mT
    torch.testing.assert_close(tune(conv)(x), wanted, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("length", [1, 37, 100, 333])
def test_the_tuned_linear_layer_is_torchs(length):
    layer, x = Linear(24, 8, gelu=True), torch.randn(2, length, 24)
    torch.testing.assert_close(tune(layer)(x), functional.gelu(x @ layer.weight.T + layer.bias))


@torch.no_grad()
def test_layers_tuned_for_live_use_are_the_plain_ones():
    x = torch.randn(1, 7, 24)
    for layer in (Linear(24, 8, gelu=True), Conv(24, 24, 5, groups=24, same=False, gelu=True)):
        assert relative_error(tune(layer, live=True)(x), layer(x)) < 1e-3


def test_sharpening_deepens_valleys_and_keeps_peaks():
    ripple = torch.arange(spectrum.BINS).mul(0.5).cos()[None, None]
    change = (sharpen(ripple, 0.3) - ripple)[0, 0, 60:-20]
    heights = ripple[0, 0, 60:-20]
    assert not change[heights > 0.6].any()
    # The mean of exp(2 cos) is the Bessel function I0(2).
    wanted = 0.3 * (heights - np.log(np.i0(2)) / 2)
    torch.testing.assert_close(change[heights < 0], wanted[heights < 0], atol=0.02, rtol=0)


def test_fusion_is_a_softmax_weighted_sum():
    fusion, states = Fusion(3, learned=True), torch.randn(3, 2, 5, 4)
    torch.testing.assert_close(fusion(states), states.mean(0))
    fusion.logits.data = torch.tensor([1.0, 2.0, 5.0]).log()
    torch.testing.assert_close(fusion(states), (states[0] + 2 * states[1] + 5 * states[2]) / 8)
    assert not Fusion(3, learned=False).logits.requires_grad


@torch.no_grad()
def test_hifigan_is_transformers_with_the_same_weights():
    config = transformers.SpeechT5HifiGanConfig(
        model_in_dim=256,
        upsample_rates=[8, 5, 4, 2],
        upsample_kernel_sizes=[16, 10, 8, 4],
        normalize_before=False,
    )
    theirs = transformers.SpeechT5HifiGan(config).eval()
    ours = HifiGan(256, 320, RATE, **HifiGanConfig().model_dump(exclude={"kind"})).eval()
    state = {key.replace("ups.", "upsampler."): value for key, value in ours.state_dict().items()}
    assert set(theirs.load_state_dict(state, strict=False).missing_keys) == {"mean", "scale"}
    features = 10 * torch.randn(2, 21, 256)
    found, wanted = ours(features), theirs(features)
    assert relative_error(found - found.mean(), wanted - wanted.mean()) < 1e-4


def test_log_mel_is_librosas(speech):
    filters = librosa.filters.mel(sr=RATE, n_fft=1024, n_mels=80)
    np.testing.assert_allclose(mel.mel_filters(1024, 80, torch.device("cpu")).T, filters, atol=1e-7)
    bands = filters @ np.abs(librosa.stft(speech, n_fft=1024, hop_length=256))
    np.testing.assert_allclose(
        mel.log_mel(torch.tensor(speech)).T, np.log(bands.clip(1e-5)), atol=0.02
    )


def test_the_stft_is_librosas_on_arrays_and_tensors(speech):
    wanted = librosa.stft(speech, n_fft=400, hop_length=90).T
    for signal in (speech, torch.tensor(speech)):
        assert relative_error(stft.stft(signal, 400, 90, 200), wanted) < 1e-5


def test_the_stft_inverts_and_griffin_lim_converges(speech):
    samples = torch.tensor(speech[: 2 * RATE])[None]
    wanted = spectrum.analyse(samples, 160)
    inverse = spectrum.Inverse(wanted, 160)
    torch.testing.assert_close(inverse(wanted), samples, atol=1e-5, rtol=0)
    magnitude, start = spectrum.power(wanted).sqrt(), torch.randn_like(wanted)
    made = [spectrum.griffin_lim(magnitude, start, count, inverse) for count in (0, 32)]
    found = (spectrum.power(spectrum.analyse(x, 160)).sqrt() for x in made)
    before, after = (relative_error(x, magnitude) for x in found)
    assert after < 0.15 < 0.4 < before


def test_chunks_have_the_same_phase_where_they_overlap(vocoder):
    """Or their cross-fade would cancel the noise in it."""
    size, overlap, trim, _ = CHUNKS.at(50)
    steady = torch.randn(1, 1, 512).expand(1, size, -1)
    made = vocoder.module.generator(steady)[0].view(size, -1)
    assert relative_error(made[size - overlap :][trim:-trim], made[trim : overlap - trim]) < 0.1


def test_unmixing_recovers_the_convolutions_output(vocoder, speech):
    encoder, unmixer = vocoder.module.encoder, vocoder.module.unmixer
    convolved = encoder.convolve(torch.tensor(speech)[None], None, aligned=True)
    layer = encoder.hidden_states(convolved)[0]
    linear_guess = unmixer.guess(unmixer._normalised(layer))
    assert relative_error(unmixer(layer), convolved) < relative_error(linear_guess, convolved) / 2


def test_losses_have_their_known_values():
    target = 0.1 * torch.randn(2, 8000)
    assert losses.mel(2 * target, target) == pytest.approx(np.log(2), abs=1e-3)
    assert losses.multi_resolution_stft(2 * target, target) == pytest.approx(
        1 + np.log(2), abs=1e-3
    )
    real, fake = (
        [[torch.ones(3), torch.tensor([2.0, 0.5])]],
        [[torch.zeros(3), torch.tensor([-3.0, 0.0])]],
    )
    assert losses.discriminator_hinge(real, fake) == 0.25 + 0.5
    assert losses.generator_hinge(fake) == 1.5
    assert losses.feature_matching(real, fake) == 1


def test_the_modulation_loss_follows_stoi_and_ignores_level(speech):
    def loss(made):
        log_magnitude = spectrum.power(target_spectrum(torch.tensor(made)[None], 160)).log() / 2
        return float(modulation_loss(log_magnitude, target_spectrum(torch.tensor(clip)[None], 160)))

    clip = speech[: 2 * RATE] * np.float32(REFERENCE / speech.std())
    noise = np.random.default_rng(0).standard_normal(len(clip), np.float32) * clip.std()
    noisy = [clip + gain * noise for gain in (0.1, 0.3, 1, 3)]
    assert loss(3 * clip) == pytest.approx(0, abs=0.01)
    assert np.corrcoef([[loss(x), stoi(clip, x)] for x in noisy], rowvar=False)[0, 1] < -0.98


def test_the_discriminators_have_hifigans_size():
    judges = discriminators.build(["period", "scale"])
    assert [judge.period for judge in judges[:5]] == [2, 3, 5, 7, 11]
    assert sum(weight.numel() for weight in judges.parameters()) == pytest.approx(70.7e6, rel=0.002)


@pytest.mark.parametrize("kind", ["period", "scale", "spectrogram"])
def test_each_discriminator_learns_to_tell_speech_from_noise(kind, speech):
    judges = discriminators.build([kind])[-1:]
    optimiser = torch.optim.Adam(judges.parameters(), 2e-4)
    real, fake = torch.tensor(speech[8000:9025])[None], 0.3 * torch.randn(1, 1025)
    values = []
    for _ in range(4):
        loss = losses.discriminator_hinge(*([judge(x) for judge in judges] for x in (real, fake)))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        values.append(loss.item())
    assert values[-1] < values[0] - 1e-3


def test_a_period_discriminator_sees_each_phase_apart():
    judge, audio = discriminators.build(["period"])[1], torch.randn(1, 900)
    changed = audio + (torch.arange(900) % 3 == 1)
    differs = (judge(audio)[-1] != judge(changed)[-1]).any(2).flatten()
    assert differs.tolist() == [False, True, False]


def test_muon_evens_out_singular_values():
    values = torch.linalg.svdvals(orthogonalise(torch.randn(2, 96, 32) * torch.logspace(0, -1, 32)))
    assert 0.6 < values.min() <= values.max() < 1.25
