"""convert and save-voice."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wavlm2audio.cli import loading
from wavlm2audio.cli.options import Device, EncoderCopy, Inputs, Output, Precision
from wavlm2audio.progress import console

if TYPE_CHECKING:
    from wavlm2audio.cli.batch import Watch

app = typer.Typer()

Model = Annotated[str, typer.Option(help="The bundled converter, a folder or a hub id.")]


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
    encoder: EncoderCopy = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Say the same words in another voice. Use only voices whose owners agree."""
    from wavlm2audio import audio, files

    pairs = files.plan(inputs, output, reads=audio.SUFFIXES, writes=list(audio.FORMATS))
    files.protect(files.listed(to, audio.SUFFIXES), [target for _, target in pairs])
    from wavlm2audio.cli.batch import each_file

    converter = loading.converter(model, device=device, precision=precision, encoder=encoder)
    with console.status("Reading the reference"):
        voice = converter.voice(to)

    def job(source: Path, target: Path, watch: "Watch") -> None:
        blocks = watch(audio.stream(source))
        audio.write(
            target,
            converter.convert_stream(blocks, voice, method=method, strength=strength, seed=seed),
        )

    each_file(pairs, job, converter.runtime, "Converting")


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
    converter = loading.converter(model, device=device, precision=precision, encoder=encoder)
    from wavlm2audio.conversion.voice import check_name

    check_name(output)
    with console.status("Reading the reference"):
        voice = converter.voice(inputs)
    voice.save(output)
    console.print(f"{output} holds {voice.seconds:.0f} s of speech.")
