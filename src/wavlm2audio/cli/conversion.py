"""convert and save-voice."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wavlm2audio.cli.loading import loading
from wavlm2audio.cli.options import (
    Device,
    EncoderCopy,
    Inputs,
    Output,
    Overwrite,
    Precision,
    Track,
    Tune,
)
from wavlm2audio.progress import console

if TYPE_CHECKING:
    from wavlm2audio import Converter
    from wavlm2audio.cli.batch import Watch
    from wavlm2audio.conversion.voice import Voice

app = typer.Typer()

Model = Annotated[str, typer.Option(help="The bundled converter, a folder or a hub id.")]


def _load(model: str, reference: list[Path], **options: Any) -> tuple["Converter", "Voice"]:
    with loading():
        from wavlm2audio import Converter

        converter = Converter.load(model, **options)
    with console.status("Reading the reference"):
        return converter, converter.voice(reference)


@app.command(
    epilog="Examples:\n\nwavlm2audio convert speech.m4a --to marie.wav -o converted.wav\n\n"
    "wavlm2audio convert clips/ --to marie.voice -o converted/ --strength 0.7"
)
def convert(
    inputs: Inputs,
    to: Annotated[
        list[Path],
        typer.Option(help="The wanted voice: a recording, a folder or a .voice file. Repeatable."),
    ],
    output: Output,
    method: Annotated[
        Literal["auto", "knn", "linear", "flow"],
        typer.Option(help="auto goes by the reference's length.", case_sensitive=False),
    ] = "auto",
    strength: Annotated[
        float, typer.Option(min=0, max=1, help="From the source's voice (0) to the target's (1).")
    ] = 1,
    seed: Annotated[int, typer.Option(help="For the flow method.")] = 0,
    model: Model = "converter",
    track: Track = None,
    overwrite: Overwrite = False,
    encoder: EncoderCopy = None,
    device: Device = "auto",
    precision: Precision = "auto",
    tune: Tune = True,
) -> None:
    """Say the same words in another voice. Use only voices whose owners agree."""
    from wavlm2audio import audio
    from wavlm2audio.cli.batch import each_file
    from wavlm2audio.storage import audio_writer, folders, writing

    plan = folders.plan(inputs, output, reads=audio.SUFFIXES, writes=list(audio.FORMATS))
    references = folders.gather(to, audio.SUFFIXES).paths
    writing.protect(references, [target for _, target in plan.pairs])
    options = {"device": device, "precision": precision, "encoder": encoder, "tune": tune}
    converter, voice = _load(model, to, **options)

    def job(source: Path, scratch: Path, target: Path, watch: "Watch") -> None:
        blocks = watch(audio.stream(source, track=track))
        made = converter.convert_stream(blocks, voice, method=method, strength=strength, seed=seed)
        audio_writer.encode(scratch, made, target.suffix)

    settings = voice.fingerprint(), method, strength, seed, track
    each_file(plan, job, converter, "Converting", *settings, overwrite=overwrite)


@app.command(epilog="Example: wavlm2audio save-voice marie/ -o marie.voice")
def save_voice(
    inputs: Inputs,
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
    _, voice = _load(model, inputs, device=device, precision=precision, encoder=encoder)
    voice.save(output)
    console.print(f"{output} holds {voice.seconds:.0f} s of speech.")
