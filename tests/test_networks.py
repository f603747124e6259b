import librosa
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RATE, relative_error
from torch.nn import functional

from wavlm2audio.config import CHUNK_FRAMES, OVERLAP_FRAMES, HifiGanConfig
from wavlm2audio.nn import spectra, spectral, stft
from wavlm2audio.nn.fusion import Fusion
from wavlm2audio.nn.hifigan import HifiGan
from wavlm2audio.nn.layers import Conv, Linear
from wavlm2audio.nn.sharpen import sharpen
from wavlm2audio.training import discriminators, losses
from wavlm2audio.training.muon import orthogonalise


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(70, 400), st.sampled_from([1, 3, 68]), st.integers(1, 2), st.booleans())
def test_the_fast_convolution_is_torchs(length, kernel, stride, same):
    conv = Conv(72, 4, kernel, stride=stride, groups=2, same=same, gelu=True).eval()
    x = torch.randn(2, length, 72)
    wanted = functional.conv1d(x.mT, conv.weight, conv.bias, stride, conv.padding, groups=2)
    with torch.no_grad():
        torch.testing.assert_close(conv(x), functional.gelu(wanted).mT, atol=1e-5, rtol=1e-4)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(3, 90), st.booleans())
def test_the_halving_convolution_is_torchs(length, bias):
    conv, x = Conv(8, 4, 3, stride=2, same=False, bias=bias).eval(), torch.randn(1, length, 8)
    with torch.no_grad():
        wanted = functional.conv1d(x.mT, conv.weight, conv.bias, 2).mT
        torch.testing.assert_close(conv(x), wanted, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("length", range(33, 39))
@torch.no_grad()
def test_the_wide_three_tap_convolution_is_torchs(length):
    conv, x = Conv(512, 4, 3).eval(), torch.randn(1, length, 512)
    wanted = functional.conv1d(x.mT, conv.weight, conv.bias, padding=1).mT
    torch.testing.assert_close(conv(x), wanted, atol=2e-5, rtol=1e-4)


def test_sharpening_deepens_valleys_and_keeps_peaks():
    ripple = torch.arange(stft.BINS).mul(0.5).cos()[None, None]
    change = (sharpen(ripple, 0.3) - ripple)[0, 0, 60:-20]
    heights = ripple[0, 0, 60:-20]
    assert not change[heights > 0.6].any()
    # The mean of exp(2 cos) is the Bessel function I0(2).
    wanted = 0.3 * (heights - np.log(np.i0(2)) / 2)
    torch.testing.assert_close(change[heights < 0], wanted[heights < 0], atol=0.02, rtol=0)


@torch.no_grad()
def test_packed_weights_follow_a_fused_optimiser():
    layer, x = Linear(8, 8).eval(), torch.randn(1, 5, 8)
    layer(x)
    layer.weight.grad = torch.ones(8, 8)
    layer.train()
    torch.optim.AdamW([layer.weight], 1, fused=True).step()
    torch.testing.assert_close(layer.eval()(x), x @ layer.weight.T + layer.bias)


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
    ours = HifiGan(256, **HifiGanConfig().model_dump(exclude={"kind"})).eval()
    state = {key.replace("ups.", "upsampler."): value for key, value in ours.state_dict().items()}
    assert set(theirs.load_state_dict(state, strict=False).missing_keys) == {"mean", "scale"}
    features = 10 * torch.randn(2, 21, 256)
    found, wanted = ours(features), theirs(features)
    assert relative_error(found - found.mean(), wanted - wanted.mean()) < 1e-4


def test_log_mel_is_librosas(speech):
    filters = librosa.filters.mel(sr=RATE, n_fft=1024, n_mels=80)
    np.testing.assert_allclose(
        spectra.mel_filters(1024, 80, torch.device("cpu")).T, filters, atol=1e-7
    )
    mel = filters @ np.abs(librosa.stft(speech, n_fft=1024, hop_length=256))
    np.testing.assert_allclose(
        spectra.log_mel(torch.tensor(speech)).T, np.log(mel.clip(1e-5)), atol=0.02
    )


def test_the_stft_inverts_and_griffin_lim_converges(speech):
    samples = torch.tensor(speech[: 2 * RATE])[None]
    spectrum = stft.analyse(samples)
    torch.testing.assert_close(stft.synthesise(spectrum), samples, atol=1e-5, rtol=0)
    magnitude, start = stft.power(spectrum).sqrt(), torch.randn_like(spectrum)
    made = [stft.analyse(stft.griffin_lim(magnitude, start, count)) for count in (0, 32)]
    before, after = (relative_error(stft.power(x).sqrt(), magnitude) for x in made)
    assert after < 0.15 < 0.4 < before


def test_chunks_start_from_the_same_phase_where_they_overlap():
    assert spectral.NOISE_FRAMES == CHUNK_FRAMES - OVERLAP_FRAMES


@torch.no_grad()
def test_unmixing_recovers_the_convolutions_output(vocoder, speech):
    encoder = vocoder.load_encoder()
    convolved = encoder.convolve(torch.tensor(speech)[None], aligned=True)
    layer, unmixer = encoder.hidden_states(convolved)[0], vocoder.decoder.unmixer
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


def test_the_discriminators_have_hifigans_size():
    judges = discriminators.build(["period", "scale"])
    assert [judge.period for judge in judges[:5]] == [2, 3, 5, 7, 11]
    assert sum(weight.numel() for weight in judges.parameters()) == pytest.approx(70.7e6, rel=0.002)


def test_muon_evens_out_singular_values():
    values = torch.linalg.svdvals(orthogonalise(torch.randn(96, 32) * torch.logspace(0, -1, 32)))
    assert 0.6 < values.min() <= values.max() < 1.25
