"""reconstruct, encode and decode."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavlm2audio import extras
from wavlm2audio.cli import loading
from wavlm2audio.cli.options import Device, EncoderCopy, Inputs, Model, Output, Precision, Protocol

if TYPE_CHECKING:
    from wavlm2audio.cli.batch import Watch

app = typer.Typer()

_FEATURE_SUFFIXES = (".safetensors", ".npy")


@app.command(
    epilog="Examples:\n\nwavlm2audio reconstruct speech.mp3 -o rebuilt.wav\n\n"
    "wavlm2audio reconstruct clips/ -o rebuilt/ --model latent"
)
def reconstruct(
    inputs: Inputs,
    output: Output,
    model: Model = "fidelity",
    protocol: Protocol = "default",
    encoder: EncoderCopy = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Rebuild speech from its features."""
    from wavlm2audio import audio, files

    pairs = files.plan(inputs, output, reads=audio.SUFFIXES, writes=list(audio.FORMATS))
    from wavlm2audio.cli.batch import each_file

    vocoder = loading.vocoder(model, device=device, precision=precision, encoder=encoder)
    vocoder.load_encoder()

    def job(source: Path, target: Path, watch: "Watch") -> None:
        audio.write(
            target, vocoder.reconstruct_stream(watch(audio.stream(source)), protocol=protocol)
        )

    each_file(pairs, job, vocoder.runtime, "Reconstructing")


@app.command(
    epilog="Examples:\n\nwavlm2audio encode speech.wav -o speech.safetensors\n\n"
    "wavlm2audio encode speech.wav -o bare.npy\n\nwavlm2audio encode clips/ -o features/"
)
def encode(
    inputs: Inputs,
    output: Output,
    model: Model = "fidelity",
    bare: Annotated[bool, typer.Option("--bare", help="Write a folder's files as .npy.")] = False,
    encoder: EncoderCopy = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Write the features of speech, at 50 frames a second."""
    from wavlm2audio import audio, files

    writes = [".npy"] if bare else _FEATURE_SUFFIXES
    pairs = files.plan(inputs, output, reads=audio.SUFFIXES, writes=writes)
    from wavlm2audio import feature_files
    from wavlm2audio.cli.batch import each_file

    vocoder = loading.vocoder(model, device=device, precision=precision, encoder=encoder)
    vocoder.load_encoder()

    def job(source: Path, target: Path, watch: "Watch") -> None:
        feature_files.write(target, vocoder.encode_stream(watch(audio.stream(source))))

    each_file(pairs, job, vocoder.runtime, "Encoding")


@app.command(
    epilog="Examples:\n\nwavlm2audio decode speech.safetensors -o speech.wav\n\n"
    "wavlm2audio decode predicted/ -o audio/ --model latent"
)
def decode(
    inputs: Inputs,
    output: Output,
    model: Model = "fidelity",
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Turn feature files, bare arrays or stacks of hidden states into speech."""
    from wavlm2audio import audio, files

    pairs = files.plan(inputs, output, reads=_FEATURE_SUFFIXES, writes=list(audio.FORMATS))
    from wavlm2audio.cli.batch import each_file

    vocoder = loading.vocoder(model, device=device, precision=precision)

    def job(source: Path, target: Path, watch: "Watch") -> None:
        audio.write(target, watch(vocoder.decode_stream(source)))

    each_file(pairs, job, vocoder.runtime, "Decoding")


@app.command(epilog="Example: wavlm2audio export fidelity -o onnx/")
def export(
    model: Annotated[str, typer.Argument(help="Anything that --model takes.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder for the two files.")],
    encoder: EncoderCopy = None,
) -> None:
    """Write a model's encoder and decoder as ONNX, for any length."""
    extras.require("export")
    from wavlm2audio.export import export_onnx
    from wavlm2audio.vocoder import Vocoder

    export_onnx(Vocoder.load(model, device="cpu", precision="float32", encoder=encoder), output)
