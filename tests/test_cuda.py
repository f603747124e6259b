"""The bundled models on a GPU, against the processor in float32."""

import numpy as np
import pytest
import torch
from support import RATE, relative_error, streamed

from wavlm2audio import Converter, Vocoder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
precisions = pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])


def spectral_error(made, expected):
    """Relative, between compressed magnitudes: rounding may move the phase."""
    pair = torch.tensor(np.stack([made, expected]))
    spectra = torch.stft(pair, 512, window=torch.hann_window(512), return_complex=True).abs() ** 0.3
    return relative_error(*spectra)


@precisions
@pytest.mark.parametrize("name", ["fidelity", "latent"])
def test_reconstruction_agrees(name, precision, speech):
    speech = np.resize(speech, 35 * RATE)
    made, expected = (
        Vocoder.load(name, device=device, precision=each).reconstruct(speech, RATE)
        for device, each in (("cuda", precision), ("cpu", "float32"))
    )
    assert spectral_error(made, expected) < 0.15


@precisions
def test_conversion_agrees(precision, speech):
    made, expected = (
        Converter.load(device=device, precision=each).convert(speech, RATE, (speech, 13_000))
        for device, each in (("cuda", precision), ("cpu", "float32"))
    )
    assert spectral_error(made, expected) < 0.2


@precisions
def test_live_conversion_agrees(precision, speech):
    made, expected = (
        streamed(Converter.load(device=device, precision=each).live((speech, 13_000)), speech)
        for device, each in (("cuda", precision), ("cpu", "float32"))
    )
    assert spectral_error(made, expected) < 0.2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_gradients_pass_through_the_module_under_autocast(dtype, speech):
    module = Vocoder.load(device="cuda").module.cuda()
    with torch.autocast("cuda", dtype):
        features = module.encode(torch.tensor(speech)[None].cuda())[0]
        module.decode(features.requires_grad_()).abs().sum().backward()
    assert features.grad.isfinite().all()
    assert features.grad.any()
