import contextlib
import io
import json
import signal
import subprocess
import sys
import time
from fractions import Fraction
from types import SimpleNamespace
from unittest import mock

import av
import numpy as np
import pystoi
import torch

from wavlm2audio import cli
from wavlm2audio.dsp.waveform import resample

RATE = 16_000
COMMAND = [sys.executable, "-m", "wavlm2audio"]


def run(*arguments):
    """The command line, in this process so that torch loads once."""
    out, err = io.StringIO(), io.StringIO()
    handler, code = signal.getsignal(signal.SIGTERM), 0
    with (
        mock.patch.object(sys, "argv", ["wavlm2audio", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            cli.main()
        except SystemExit as stop:
            code = stop.code
    signal.signal(signal.SIGTERM, handler)
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def succeed(*arguments):
    result = run(*arguments)
    assert result.code == 0, result.err
    return result


def fail(*arguments):
    result = run(*arguments)
    assert result.code != 0
    return result.err


@contextlib.contextmanager
def started(*arguments, command=COMMAND, **options):
    with subprocess.Popen([*command, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, "the command ended early"
        assert time.monotonic() < deadline
        time.sleep(0.01)


def log_of(run_folder):
    path = run_folder / "log.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def stoi(reference, estimate):
    length = min(len(reference), len(estimate))
    return pystoi.stoi(reference[:length], estimate[:length], RATE)


def decibels(samples):
    return 10 * np.log10(np.mean(np.square(samples, dtype=np.float64)) + 1e-30)


def median_pitch(samples):
    from wavlm2audio.evaluation import pitch

    found = pitch.track(samples)
    return np.median(found.hertz[found.voiced])


def relative_error(found, wanted):
    found, wanted = np.asarray(found), np.asarray(wanted)
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def streamed(live, samples, cuts=()):
    return np.concatenate([*map(live.push, np.split(samples, cuts)), live.flush()])


def with_noise(samples, snr, seed=0):
    noise = np.random.default_rng(seed).standard_normal(len(samples))
    return (samples + noise * samples.std() * 10 ** (-snr / 20)).astype(np.float32)


def tiny_encoder(family, *, large=False, seed=0, **changes):
    """A transformers model in which every weight, gains and biases included, is random."""
    import transformers

    fields = {
        "hidden_size": 48,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "intermediate_size": 64,
        "conv_dim": (24,) * 7,
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": 4,
    }
    if large:
        fields |= {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **fields | changes)
    model = transformers.AutoModel.from_config(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return model


@contextlib.contextmanager
def browser_page(*flags):
    import shutil

    import pytest
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-quic", *flags]
        )
        yield browser.new_page(viewport={"width": 1280, "height": 1000})
        browser.close()


def make_video(path, samples, codecs, late):
    with av.open(path, "w") as container:
        picture = container.add_stream(codecs[0], 25, width=64, height=48)
        sound = container.add_stream(codecs[1], 48_000, layout="mono")
        for index in range(100):
            pixels = np.random.default_rng(index).integers(255, size=(48, 64, 3), dtype=np.uint8)
            container.mux(picture.encode(av.VideoFrame.from_ndarray(pixels)))
        frame = av.AudioFrame.from_ndarray(resample(samples, RATE, 48_000)[None], "flt", "mono")
        frame.rate, frame.pts, frame.time_base = 48_000, int(late * 48_000), Fraction(1, 48_000)
        container.mux([*picture.encode(None), *sound.encode(frame), *sound.encode(None)])
