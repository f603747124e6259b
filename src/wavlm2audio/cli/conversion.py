"""convert, live and save-voice."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wavlm2audio.cli.loading import loading
from wavlm2audio.cli.options import (
    Device,
    EncoderCopy,
    Format,
    Inputs,
    Output,
    Overwrite,
    Precision,
    Rate,
    Track,
    Tune,
)
from wavlm2audio.errors import InputError
from wavlm2audio.progress import console

if TYPE_CHECKING:
    from wavlm2audio import Converter
    from wavlm2audio.conversion.live import Live
    from wavlm2audio.conversion.voice import Voice

app = typer.Typer()

Model = Annotated[
    str, typer.Option(help="A converter or a vocoder: a bundled name, a folder or a hub id.")
]
To = Annotated[
    list[Path] | None,
    typer.Option(help="The wanted voice: a recording, a folder or a .voice file. Repeatable."),
]
Blend = Annotated[
    list[str] | None,
    typer.Option(metavar="VOICE:WEIGHT", help="Mix in another voice, from 0 to 1. Repeatable."),
]
Strength = Annotated[
    float, typer.Option(min=0, max=1, help="From the source's voice (0) to the target's (1).")
]
Pitch = Annotated[
    float, typer.Option(metavar="SEMITONES", help="On top of the move into the target's range.")
]
KeepPitch = Annotated[
    bool, typer.Option("--keep-pitch", help="Leave out that move, to keep a song's key.")
]
Method = Literal["auto", "attention", "knn", "linear", "flow"]

_RAW_BYTES = 4096
_FILE_MARKS = b"RIFF", b"RF64", b"FORM", b"fLaC", b"OggS"


def _blended(entries: list[str] | None) -> list[tuple[Path, float]]:
    with loading():
        from wavlm2audio.conversion.controls import parse_share
    return [(Path(name), weight) for name, weight in map(parse_share, entries or ())]


def _load(
    model: str, to: list[Path] | None, blend: list[tuple[Path, float]], **options: Any
) -> tuple["Converter", "Voice | None", list[tuple["Voice", float]]]:
    with loading():
        from wavlm2audio import Converter

        converter = Converter.load(model, **options)
    with console.status("Reading the reference"):
        others = [(converter.voice(path), weight) for path, weight in blend]
        return converter, converter.voice(to) if to else None, others


@app.command(
    epilog="Examples:\n\nwavlm2audio convert speech.m4a --to marie.wav -o converted.wav\n\n"
    "wavlm2audio convert clips/ --to marie.voice -o converted/ --strength 0.7\n\n"
    "wavlm2audio convert speech.wav -o slower.wav --speed 0.8 --pitch -2"
)
def convert(
    inputs: Inputs,
    output: Output,
    to: To = None,
    blend: Blend = None,
    method: Annotated[
        Method, typer.Option(help="auto takes the model's best.", case_sensitive=False)
    ] = "auto",
    strength: Strength = 1,
    pitch: Pitch = 0,
    keep_pitch: KeepPitch = False,
    speed: Annotated[float, typer.Option(help="0.8 is slower, at the same pitch.")] = 1,
    seed: Annotated[int, typer.Option(help="For the flow method.")] = 0,
    rate: Rate = None,
    kind: Format = None,
    model: Model = "converter",
    track: Track = None,
    overwrite: Overwrite = False,
    encoder: EncoderCopy = None,
    device: Device = "auto",
    precision: Precision = "auto",
    tune: Tune = True,
) -> None:
    """Say the same words in another voice, or edit them. Use only voices whose owners agree."""
    from wavlm2audio import audio
    from wavlm2audio.cli import batch
    from wavlm2audio.storage import folders, writing

    if not (to or blend or pitch or speed != 1):
        raise InputError("Give a voice with --to, or an edit such as --pitch or --speed.")
    plan = batch.plan(inputs, output, reads=audio.SUFFIXES, writes=list(audio.FORMATS), chosen=kind)
    shares = _blended(blend)
    references = folders.gather([*(to or ()), *dict(shares)], audio.SUFFIXES).paths
    writing.protect(references, [target for _, target in plan.pairs])
    options = {"device": device, "precision": precision, "encoder": encoder, "tune": tune}
    converter, voice, others = _load(model, to, shares, **options)
    controls: dict[str, Any] = {"method": method, "strength": strength, "seed": seed}
    controls |= {"pitch": pitch, "keep_pitch": keep_pitch, "speed": speed}
    from wavlm2audio.speaking import parse_rate

    job = converter.speaking(voice, others, rate=parse_rate(rate), track=track, **controls)
    voices = voice and voice.fingerprint(), [(each.fingerprint(), w) for each, w in others]
    settings = voices, controls, track, rate
    batch.each_file(plan, job, converter, "Converting", *settings, overwrite=overwrite)


@app.command(
    epilog="Examples:\n\nwavlm2audio live --to marie.voice\n\n"
    "wavlm2audio live --to marie.voice --raw < speech.pcm > converted.pcm"
)
def live(
    to: To = None,
    blend: Blend = None,
    strength: Strength = 1,
    pitch: Pitch = 0,
    keep_pitch: KeepPitch = False,
    list_devices: Annotated[bool, typer.Option("--list-devices", help="And stop.")] = False,
    input_device: Annotated[
        str | None, typer.Option(help="Its number, or part of its name.")
    ] = None,
    output_device: Annotated[str | None, typer.Option(help="The same, for the speaker.")] = None,
    latency: Annotated[
        float, typer.Option(min=0, max=2, help="Seconds kept in hand. More gives fewer dropouts.")
    ] = 0.06,
    raw: Annotated[
        bool, typer.Option("--raw", help="16-bit mono PCM at 16 kHz, on standard input and output.")
    ] = False,
    rate: Rate = None,
    model: Model = "converter",
    encoder: EncoderCopy = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Convert from the microphone to the speaker. Use headphones."""
    from wavlm2audio.cli import sound_devices

    if list_devices:
        print(sound_devices.listing())
        return
    if not (to or blend or pitch):
        raise InputError("Give a voice with --to, or an edit such as --pitch.")
    if not raw:
        devices = (
            sound_devices.find(input_device, "input"),
            sound_devices.find(output_device, "output"),
        )
    options = {"device": device, "precision": precision, "encoder": encoder}
    converter, voice, others = _load(model, to, _blended(blend), **options)
    from wavlm2audio.speaking import parse_rate

    if (wanted := parse_rate(rate)) == "input":
        wanted = None if raw else round(devices[0]["default_samplerate"])
    controls: dict[str, Any] = {"strength": strength, "pitch": pitch, "keep_pitch": keep_pitch}
    stream = converter.live(voice, blend=others, rate=wanted, **controls)
    try:
        if raw:
            _pipe(stream)
        else:
            rates = converter.sample_rate, stream.sample_rate
            sound_devices.run(stream.push, rates, devices, held=stream.latency, margin=latency)
    finally:
        del stream  # Garbage that `loading` froze keeps this frame, and soxr reports leaks.


def _pipe(stream: "Live") -> None:
    import numpy as np

    from wavlm2audio.dsp.waveform import to_pcm

    def write(samples: Any) -> None:
        sys.stdout.buffer.write(to_pcm(samples).tobytes())
        sys.stdout.buffer.flush()

    data, first = b"", True
    while more := os.read(sys.stdin.fileno(), _RAW_BYTES):
        if first and more.startswith(_FILE_MARKS):
            raise InputError(
                "The input is an audio file, and --raw takes bare samples. Use convert, or: "
                "ffmpeg -i FILE -f s16le -ar 16000 -ac 1 - | wavlm2audio live --raw ..."
            )
        data, first = data + more, False
        write(stream.push(np.frombuffer(data, "<i2", len(data) // 2)))
        data = data[len(data) // 2 * 2 :]
    write(stream.flush())
    if data:
        raise InputError("The input ended in the middle of a sample. Is it 16-bit PCM?")


@app.command(epilog="Example: wavlm2audio save-voice marie/ -o marie.voice")
def save_voice(
    inputs: Annotated[list[Path], typer.Argument(help="Files or folders.", show_default=False)],
    output: Annotated[Path, typer.Option("--output", "-o", help="A file that ends in .voice.")],
    model: Model = "converter",
    encoder: EncoderCopy = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Encode a reference once, for convert --to."""
    with loading():
        from wavlm2audio.conversion.voice import check_name
    check_name(output)
    _, voice, _ = _load(model, inputs, [], device=device, precision=precision, encoder=encoder)
    assert voice
    voice.save(output)
    console.print(f"{output} holds {voice.seconds:.0f} s of speech.")
