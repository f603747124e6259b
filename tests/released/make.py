"""Makes version-1/, in the current folder. It runs on commit b377393, and on no other."""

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
from wavlm2audio.training.recipe import load_recipe
from wavlm2audio.training.run import train

speech = audio.read(demo_clip())
audio.write("second.wav", speech[RATE : 2 * RATE + 77])
for name in ("fidelity", "latent"):
    succeed("encode", "second.wav", "-o", f"{name}.safetensors", "--model", name)
Converter.load().voice((audio.resample(speech, 0.75 * RATE)[RATE:][:20_000], RATE)).save("a.voice")

for speaker, speed in enumerate((0.8, 0.9, 1.0, 1.1)):
    spoken = audio.resample(speech, RATE * speed)
    for clip in range(2):
        audio.write(f"sources/voice{speaker}/{clip}.flac", spoken[clip * RATE :][:17_000])
        audio.write(f"long/{speaker}/{clip}.wav", np.resize(spoken[clip * RATE :], 8 * RATE))
audio.write("sources/voice0/short.flac", speech[:4000])
succeed("clean", "sources", "-o", "corpus", "--min-snr", 0)
with Ledger.open(Path("corpus")) as ledger:
    review = Review(ledger)
    clips = {row["path"]: clip for clip, row in review.clips.items()}
    review.judge(clips["clips/sources/voice1/0.flac"], keep=True)
    review.judge(clips["clips/sources/voice2/1.flac"], keep=False)

tiny_encoder("wavlm", num_hidden_layers=2).save_pretrained("encoder")
small = {"encoder": "encoder", "steps": 6, "batch_size": 2, "crop_frames": 16}
small |= {"validation_clips": 1, "precision": "float32"}
spectral = {"generator": {"widths": [16, 16], "blocks": [1, 0], "head_blocks": 0}}
Path("run.yaml").write_text(json.dumps(small | {"base": "fidelity", "model": spectral}) + "\n")
train(load_recipe("run.yaml"), "corpus", "run", pause_at=3)
hifigan = {"adapter": {"width": 8}, "generator": {"channels": 16, "block_kernels": [3]}}
train(load_recipe("paper-no-gan", small | {"layers": "1,2", "model": hifigan}), "corpus", "a")
sizes = {"reader_width": 8, "width": 8, "blocks": 1, "flow_blocks": 1}
train(load_recipe("converter", small | {"layers": "0,2", "converter": sizes}), "long", "b")
shutil.move("a/model", "model")
shutil.move("b/model", "converter")

given, options = speech[RATE : RATE + 8000], {"encoder": "encoder", "precision": "float32"}
said = {name: Vocoder.load(name, **options).reconstruct(given, RATE) for name in ("model", "run")}
converter = Converter.load(Path("converter"), **options)
said["converter"] = converter.convert(given, RATE, (speech, RATE))
np.savez("said.npz", **said)

for folder in ("a", "b", "long", "run/cache", "run/tensorboard"):
    shutil.rmtree(folder)
for leftover in ("second.wav", "corpus/report.html", *Path().rglob(".lock")):
    Path(leftover).unlink(missing_ok=True)
