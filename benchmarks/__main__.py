import argparse
import os
import platform
import tempfile
from pathlib import Path

import torch

from benchmarks import (
    converting,
    editing,
    fitting,
    hard,
    interfaces,
    learning,
    listings,
    live,
    production,
    tools,
    vocoding,
    wideband,
)
from wavlm2audio.inference.runtime import Runtime

PARTS = {
    part.__name__: part
    for part in (
        vocoding.speed,
        vocoding.speed_on_cuda,
        vocoding.decoder,
        vocoding.folders,
        interfaces.commands,
        interfaces.calls,
        listings.listings,
        converting.conversion,
        converting.methods,
        converting.edits,
        live.live,
        live.live_hour,
        live.devices,
        wideband.wideband,
        production.pipes,
        production.torchrun,
        hard.hard,
        editing.editing,
        fitting.fit_layers,
        fitting.fit_mel,
        fitting.fit_whisper,
        fitting.fit_units,
        tools.clean,
        tools.evaluate,
        tools.feeding,
        learning.learning,
    )
}

parser = argparse.ArgumentParser("python -m benchmarks", description="Prints Markdown tables.")
parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of: {', '.join(PARTS)}")
names = parser.parse_args().parts
if names == list(PARTS):
    needs = dict.fromkeys(["conversion", "methods", "edits"], "WAVLM2AUDIO_VOICES")
    needs |= dict.fromkeys(["hard", "editing"], "WAVLM2AUDIO_CLIPS")
    needs |= {"wideband": "WAVLM2AUDIO_WIDEBAND"}
    needs |= {name: "WAVLM2AUDIO_TEST_DATA" for name in PARTS if name.startswith("fit_")}
    names = [name for name in names if name not in needs or needs[name] in os.environ]
    if not torch.cuda.is_available():
        names.remove("speed_on_cuda")
if unknown := set(names) - set(PARTS):
    parser.error(f"choose from {', '.join(PARTS)}, not {', '.join(unknown)}")

processor = torch.cpu.get_capabilities()
features = [name for name in ("avx2", "avx512_f", "avx512_bf16", "amx_bf16") if processor.get(name)]
print(
    f"{processor.get('cpu_name', platform.machine())} ({', '.join(features)}), "
    f"{os.cpu_count()} cores, torch {torch.__version__}. "
    f"Our precision: {Runtime.choose('cpu').precision}. The peers': float32."
)
for name in names:
    with tempfile.TemporaryDirectory() as scratch:
        PARTS[name](Path(scratch))
