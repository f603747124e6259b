"""Reconstruction: against the published system, against Vocos's shape, and at scale."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks import common, peers
from wavlm2audio import Vocoder, audio
from wavlm2audio.dsp.waveform import RATE
from wavlm2audio.encoders.wav2vec import EncoderShape
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.model.config import ModelConfig
from wavlm2audio.model.module import VocoderModule
from wavlm2audio.storage import encoders
from wavlm2audio.training.recipe import load_recipe


def _paper(baseline: peers.Baseline, device: str) -> Vocoder:
    encoder = encoders.build_encoder(EncoderShape(), range(4, 13), baseline.encoder.state_dict())
    config = ModelConfig(
        encoder=encoders.describe(encoder, "random"), **load_recipe("paper").model.model_dump()
    )
    module = VocoderModule(config)
    module.encoder = encoder
    return Vocoder(module, Runtime.choose(device))


def speed(_: Path, lengths: tuple[float, ...] = (3, 30), device: str = "cpu") -> None:
    baseline = peers.Baseline().to(device)
    calls = {"baseline": baseline.reconstruct}
    for name in ("fidelity", "latent"):
        calls[name] = partial(Vocoder.load(name, device=device).reconstruct, sample_rate=RATE)
    paper = _paper(baseline, device)
    calls["paper"] = partial(paper.reconstruct, sample_rate=RATE, protocol="published")

    def rows() -> Iterator[list[object]]:
        for seconds in lengths:
            timed = {name: partial(call, common.speech(seconds)) for name, call in calls.items()}
            if seconds == lengths[0]:
                common.interleaved(timed, 1)
            times = common.interleaved(timed, 9 if seconds < 10 else 5)
            slowest = times.pop("baseline")
            ours = (f"{seconds / time:.1f} ({slowest / time:.1f})" for time in times.values())
            yield [f"{seconds} s", seconds / slowest, *ours]

    common.table("Times real time (and times the baseline)", ["Audio", *calls], rows())


def speed_on_cuda(scratch: Path) -> None:
    speed(scratch, (3, 30, 300), "cuda")


def decoder(_: Path) -> None:
    samples = common.speech(30)
    calls = {
        "Vocos's shape, float32": partial(
            peers.VocosShape(), torch.randn(1, 100, 30 * peers.VocosShape.FRAME_RATE)
        )
    }
    for name in ("fidelity", "latent"):
        for precision in dict.fromkeys([Runtime.choose("cpu").precision, "float32"]):
            vocoder = Vocoder.load(name, device="cpu", precision=precision)
            calls[f"{name}, {precision}"] = partial(vocoder.decode, vocoder.encode(samples, RATE))
    common.interleaved(calls, 1)
    times = common.interleaved(calls, 5)
    peer = next(iter(times.values()))
    rows = ([name, 30 / time, peer / time] for name, time in times.items())
    common.table("Decoding 30 s", ["Decoder", "Times real time", "Times the peer"], rows)


def folders(scratch: Path) -> None:
    short = common.clips(1000)
    inputs = {
        "3 min": common.speech(180),
    }
    sources = {}
    for index, (name, samples) in enumerate(inputs.items()):
        sources[name] = scratch / f"{index}.wav", len(samples) / RATE
        audio.write(sources[name][0], samples)
    for name, clips in {"One clip of 7 s": [common.speech(7)], "1,000 of 2 to 7 s": short}.items():
        folder = common.write_clips(scratch / f"clips-{len(clips)}", clips)
        sources[name] = folder, sum(map(len, clips)) / RATE

    def rows() -> Iterator[list[object]]:
        for name, (source, length) in sources.items():
            seconds, peak = common.command(
                "reconstruct", source, "-o", scratch / name, "--device", "cpu"
            )
            yield [name, seconds, length / seconds, peak]

    common.table(
        "wavlm2audio reconstruct, start-up included",
        ["Input", "Seconds", "Times real time", "Peak MB"],
        rows(),
    )
