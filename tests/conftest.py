import json
import os
from pathlib import Path

import pytest
import torch
from support import RATE, succeed, tiny_encoder

from wavlm2audio import Converter, Vocoder, audio, demo_clip
from wavlm2audio.dsp.waveform import resample


@pytest.fixture(scope="session")
def shared():
    folder = os.environ.get("WAVLM2AUDIO_TEST_DATA")
    if not folder:
        pytest.skip("WAVLM2AUDIO_TEST_DATA does not point to the real speech")
    return Path(folder)


@pytest.fixture(scope="session")
def speech():
    samples = audio.read(demo_clip())
    samples.flags.writeable = False
    return samples


@pytest.fixture(scope="session")
def vocoder():
    return Vocoder.load(device="cpu")


@pytest.fixture(scope="session")
def converter():
    return Converter.load(device="cpu")


@pytest.fixture(scope="session")
def deep(speech):
    """The demo's voice, lower and slower."""
    return resample(speech, RATE * 0.75)


@pytest.fixture(scope="session")
def deep_voice(converter, deep):
    return converter.voice((deep, RATE))


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    succeed("export", "fidelity", "-o", folder)
    return folder


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wavlm")
    tiny_encoder("wavlm").save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, speech):
    """Twelve clips from four voices, made by resampling."""
    folder = tmp_path_factory.mktemp("corpus")
    for voice, speed in enumerate((0.8, 0.9, 1.0, 1.1)):
        spoken = resample(speech, RATE * speed)
        for clip in range(3):
            audio.write(folder / f"voice{voice}/{clip}.wav", spoken[clip * RATE :][: RATE * 3 // 2])
    return folder


@pytest.fixture(scope="session")
def tiny_recipes(tmp_path_factory, encoder_folder):
    """The bundled recipes, shrunk to train in a moment."""
    folder = tmp_path_factory.mktemp("recipes")
    common = {
        "encoder": str(encoder_folder),
        "layers": "last:2",
        "steps": 6,
        "batch_size": 2,
        "crop_frames": 16,
        "validation_clips": 1,
        "validate_every": 100,
        "precision": "float32",
    }
    recipes = {
        "fast": {
            "base": "fidelity",
            "model": {"generator": {"widths": [32, 32], "blocks": [1, 1], "iterations": 2}},
            "output_losses_from": 0.3,
            "ramp_steps": 2,
            "half_precision_weights": False,
        },
        "gan": {
            "base": "paper",
            "model": {
                "adapter": {"width": 16},
                "generator": {"channels": 32, "block_kernels": [3]},
            },
            "discriminators": ["spectrogram"],
            "warmup_steps": 2,
        },
    }
    for name, fields in recipes.items():
        (folder / f"{name}.yaml").write_text(json.dumps(fields | common))
    return {name: folder / f"{name}.yaml" for name in recipes}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
