"""Every command and call that takes audio, from 2 s to ten times a usual input."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import requests

from benchmarks import common
from wavlm2audio import audio
from wavlm2audio.dsp.waveform import RATE, Samples

_LENGTHS = {"2 s": 2, "30 s": 30, "5 min": 300}
_COUNTS = 10, 100
_WHISPER = "openai/whisper-base"
# Each takes the input and a new output. In braces are the voice, and earlier commands' outputs.
_COMMANDS = {
    "rebuilt": "reconstruct {input} -o {output}",
    "wide": "reconstruct {input} -o {output} --rate 48000",
    "features": "encode {input} -o {output} --model latent --with-pitch",
    "decoded": "decode {features} -o {output} --model latent",
    "whisper": f"encode {{input}} -o {{output}} --encoder {_WHISPER} --layers 2",
    "converted": "convert {input} -o {output} --to {voice}",
    "edited": "convert {input} -o {output} --pitch 4 --speed 0.8",
    "matched": "convert {input} -o {output} --to {voice} --model latent",
    "corpus": "clean {input} -o {output} --segment",
    "scores": "evaluate {input} {rebuilt} {wide} --measures pesq,stoi --table {output}.md",
    "heard": "evaluate {rebuilt} --measures dnsmos",
}


def _recordings(scratch: Path) -> list[Path]:
    for seconds in _LENGTHS.values():
        audio.write(scratch / f"{seconds}.flac", common.speech(seconds, seconds))
    return [scratch / f"{seconds}.flac" for seconds in _LENGTHS.values()]


def _voice(scratch: Path) -> Path:
    audio.write(reference := scratch / "reference.flac", common.speech(30, 3))
    common.command("save-voice", reference, "-o", voice := scratch / "reference.voice")
    return voice


def commands(scratch: Path) -> None:
    folders = [common.write_clips(scratch / f"{n}", common.clips(n, 1, 3)) for n in _COUNTS]
    inputs, voice = [*_recordings(scratch), *folders], _voice(scratch)

    def cell(name: str, source: Path) -> str:
        named = {key: scratch / f"{key}-{source.stem}" for key in _COMMANDS}
        named |= {"input": source, "output": named[name], "voice": voice}
        seconds, peak = common.command(*(word.format(**named) for word in _COMMANDS[name].split()))
        return f"{seconds:.1f} ({peak:,.0f})"

    def shown(line: str) -> str:
        return re.sub(r" -o \S+| \{\w+\}\S*| --encoder \S+", "", line)

    rows = ([shown(line), *map(partial(cell, name), inputs)] for name, line in _COMMANDS.items())
    sizes = [*_LENGTHS, *(f"{count} clips" for count in _COUNTS)]
    common.table("Commands: seconds with start-up (and peak MB)", ["Command", *sizes], rows)


Call = Callable[[Samples], object]


def _reconstruct(_: Path) -> Call:
    from wavlm2audio import Vocoder

    return partial(Vocoder.load().reconstruct, sample_rate=RATE)


def _layers(_: Path) -> Call:
    from wavlm2audio import Layers

    return partial(Layers(_WHISPER, 2).encode, sample_rate=RATE)


def _convert(voice: Path) -> Call:
    from wavlm2audio import Converter

    converter = Converter.load()
    return partial(converter.convert, sample_rate=RATE, to=converter.voice(voice))


def _module(_: Path) -> Call:
    """Forward and backward through the decoder, on batches of up to 15 clips of 2 s."""
    import torch

    from wavlm2audio import Vocoder

    module = Vocoder.load().module

    def step(samples: Samples) -> None:
        for batch in torch.tensor(samples).view(-1, 2 * RATE).split(15):
            features = module.encode(batch)[0].requires_grad_()
            module.decode(features).square().mean().backward()

    return step


_CALLS = {
    "Vocoder.reconstruct": _reconstruct,
    "Layers.encode, Whisper's layer 2": _layers,
    "Converter.convert": _convert,
    "module.encode, decode and backward": _module,
}


def _cold_then_warm(load: Callable[[], Call]) -> list[float]:
    clips = [common.speech(seconds, seconds) for seconds in _LENGTHS.values()]
    marks, call = [time.perf_counter()], load()
    for samples in (clips[0], *clips):
        call(samples)
        marks.append(time.perf_counter())
    return np.diff(marks).tolist()


def _over_http(scratch: Path) -> list[float]:
    line = sys.executable, "-m", "wavlm2audio", "serve", "--port", "0"
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:

        def post(address: str, samples: Samples) -> None:
            audio.write(sent := scratch / "sent.wav", samples)
            files = {"file": (sent.name, sent.read_bytes())}
            requests.post(f"{address}api/reconstruct", files=files).raise_for_status()

        said = (found[0] for text in server.stderr if (found := re.search(r"http://\S+", text)))
        try:
            return _cold_then_warm(lambda: partial(post, next(said)))
        finally:
            server.terminate()


def calls(scratch: Path) -> None:
    voice = _voice(scratch)

    def rows() -> Iterator[list[object]]:
        for name, load in _CALLS.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                yield [name, *fresh.submit(_cold_then_warm, partial(load, voice)).result()]
        yield ["POST /api/reconstruct", *_over_http(scratch)]

    common.table("Calls: seconds", ["Call", "Start-up, loading and 2 s", *_LENGTHS], rows())
