"""Fills the current folder with what this release stores. Run it once for each release."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))
from support import RATE, succeed, tiny_encoder

from wavlm2audio import Converter, Vocoder, audio, demo_clip
from wavlm2audio.corpus.ledger import Ledger
from wavlm2audio.corpus.review import Review
from wavlm2audio.dsp.stft import power_spectrogram
from wavlm2audio.dsp.waveform import resample
from wavlm2audio.training.recipe import load_recipe
from wavlm2audio.training.run import train


def bands(samples):
    return np.log(power_spectrogram(samples, 512, 256)[:, :200:10] + 1e-6).astype(np.float32)


speech = audio.read(demo_clip())
audio.write("second.wav", speech[RATE : 2 * RATE + 77])
for name in ("fidelity", "latent"):
    succeed("encode", "second.wav", "-o", f"{name}.safetensors", "--model", name)
succeed("encode", "second.wav", "-o", "pitched.safetensors", "--model", "latent", "--with-pitch")
Converter.load().voice((resample(speech, 0.75 * RATE)[RATE:][:20_000], RATE)).save("a.voice")

for speaker, speed in enumerate((0.8, 0.9, 1.0, 1.1)):
    spoken = resample(speech, RATE * speed)
    for clip in range(2):
        audio.write(f"sources/voice{speaker}/{clip}.flac", spoken[clip * RATE :][:17_000])
        audio.write(f"long/{speaker}/{clip}.wav", np.resize(spoken[clip * RATE :], 8 * RATE))
audio.write("sources/voice0/short.flac", speech[:4000])
succeed("clean", "sources", "-o", "corpus", "--min-snr", 0)
with Ledger.open(Path("corpus")) as ledger:
    review = Review(ledger)
    keys = {review._row(key)["path"]: key for key in review.sample}
    review.judge(keys["clips/sources/voice1/0.flac"], "keep")
    review.judge(keys["clips/sources/voice2/1.flac"], "reject")

tiny_encoder("wavlm", num_hidden_layers=2).save_pretrained("encoder")
small = {"encoder": "encoder", "steps": 6, "batch_size": 2, "crop_frames": 16}
small |= {"validation_clips": 1, "precision": "float32"}
spectral = {"generator": {"widths": [16, 16], "blocks": [1, 0], "head_blocks": 0}}
Path("run.yaml").write_text(json.dumps(small | {"base": "fidelity", "model": spectral}) + "\n")
train(load_recipe("run.yaml"), "corpus", "run", pause_at=3)
hifigan = {"adapter": {"width": 8}, "generator": {"channels": 16, "block_kernels": [3]}}
train(load_recipe("paper-no-gan", small | {"layers": "1,2", "model": hifigan}), "corpus", "a")
sizes = {"attention_blocks": 1, "width": 8, "blocks": 1, "flow_blocks": 1}
train(load_recipe("converter", small | {"layers": "0,2", "converter": sizes}), "long", "b")
units = {"layers": "2", "units": 8, "model": spectral, "init": None}
train(load_recipe("latent", small | units), "long", "c")
for clip in Path("long").rglob("*.wav"):
    (folder := Path("bands", clip.parent.name)).mkdir(parents=True, exist_ok=True)
    np.save(folder / f"{clip.stem}.npy", bands(audio.read(clip)))
arrays = {"features": "bands", "model": spectral, "init": None}
train(load_recipe("latent", small | arrays), "long", "d")
for run, name in {"a": "model", "b": "converter", "c": "units", "d": "arrays"}.items():
    shutil.move(f"{run}/model", name)
    shutil.rmtree(run)

given, options = speech[RATE : RATE + 8000], {"encoder": "encoder", "precision": "float32"}
names = "model", "run", "units"
said = {name: Vocoder.load(name, **options).reconstruct(given, RATE) for name in names}
said["bands"] = bands(given)
said["arrays"] = Vocoder.load("arrays", precision="float32").decode(said["bands"])
converter = Converter.load(Path("converter"), **options)
said["converter"] = converter.convert(given, RATE, (speech, RATE))
np.savez("said.npz", **said)
Vocoder.load("units", **options).encode(given, RATE).save("units.safetensors")
succeed("reconstruct", "sources/voice1", "-o", "outputs", "--model", "model", "--format", "flac")

for folder in ("bands", "long", "run/tensorboard"):
    shutil.rmtree(folder)
for leftover in ("second.wav", "corpus/report.html", *Path().rglob(".lock")):
    Path(leftover).unlink(missing_ok=True)
