"""reconstruct, encode, decode and export."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wavlm2audio import extras
from wavlm2audio.cli.loading import loading
from wavlm2audio.cli.options import (
    Device,
    EncoderCopy,
    Format,
    Inputs,
    Model,
    Output,
    Overwrite,
    Precision,
    Protocol,
    Rate,
    Track,
    Tune,
)

if TYPE_CHECKING:
    from wavlm2audio import Vocoder
    from wavlm2audio.cli.batch import Watch

app = typer.Typer()

WithPitch = Annotated[bool, typer.Option("--with-pitch", help="Track the pitch, for the decoder.")]


def _load(model: str, *, encodes: bool = True, **options: Any) -> "Vocoder":
    with loading():
        from wavlm2audio import Vocoder

        vocoder = Vocoder.load(model, **options)
        if encodes:
            vocoder.load_encoder()
    return vocoder


@app.command(
    epilog="Examples:\n\nwavlm2audio reconstruct speech.mp3 -o rebuilt.wav\n\n"
    "wavlm2audio reconstruct clips/ -o rebuilt/ --model latent"
)
def reconstruct(
    inputs: Inputs,
    output: Output,
    model: Model = "fidelity",
    rate: Rate = None,
    kind: Format = None,
    protocol: Protocol = "default",
    with_pitch: WithPitch = False,
    track: Track = None,
    overwrite: Overwrite = False,
    encoder: EncoderCopy = None,
    device: Device = "auto",
    precision: Precision = "auto",
    tune: Tune = True,
) -> None:
    """Rebuild speech from its features."""
    from wavlm2audio import audio
    from wavlm2audio.cli import batch

    plan = batch.plan(inputs, output, reads=audio.SUFFIXES, writes=list(audio.FORMATS), chosen=kind)
    vocoder = _load(model, device=device, precision=precision, encoder=encoder, tune=tune)
    from wavlm2audio.speaking import parse_rate

    settings: dict[str, Any] = {"protocol": protocol, "with_pitch": with_pitch, "track": track}
    job = vocoder.speaking(rate=parse_rate(rate), **settings)
    batch.each_file(plan, job, vocoder, "Reconstructing", settings, rate, overwrite=overwrite)


@app.command(
    epilog="Examples:\n\nwavlm2audio encode speech.wav -o speech.safetensors\n\n"
    "wavlm2audio encode speech.wav -o bare.npy\n\nwavlm2audio encode clips/ -o features/"
)
def encode(
    inputs: Inputs,
    output: Output,
    model: Model = "fidelity",
    bare: Annotated[bool, typer.Option("--bare", help="Write .npy to a folder or a pipe.")] = False,
    with_pitch: WithPitch = False,
    track: Track = None,
    overwrite: Overwrite = False,
    encoder: EncoderCopy = None,
    device: Device = "auto",
    precision: Precision = "auto",
    tune: Tune = True,
) -> None:
    """Write the features of speech, at 50 frames a second."""
    from wavlm2audio import audio
    from wavlm2audio.cli import batch
    from wavlm2audio.storage import feature_files, pipes

    writes = [".npy"] if bare else feature_files.SUFFIXES
    plan = batch.plan(inputs, output, reads=audio.SUFFIXES, writes=writes)
    vocoder = _load(model, device=device, precision=precision, encoder=encoder, tune=tune)

    def job(source: Path, sink: Path, suffix: str, watch: "Watch") -> None:
        blocks = watch(audio.stream(source, rate=vocoder.input_rate, track=track))
        with pipes.as_file(sink, "wb") as file:
            feature_files.write(file, vocoder.encode_stream(blocks, with_pitch=with_pitch), suffix)

    batch.each_file(plan, job, vocoder, "Encoding", with_pitch, track, overwrite=overwrite)


@app.command(
    epilog="Examples:\n\nwavlm2audio decode speech.safetensors -o speech.wav\n\n"
    "wavlm2audio decode predicted/ -o audio/ --model latent"
)
def decode(
    inputs: Inputs,
    output: Output,
    model: Model = "fidelity",
    rate: Rate = None,
    kind: Format = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    precision: Precision = "auto",
    tune: Tune = True,
) -> None:
    """Turn feature files, bare arrays or stacks of hidden states into speech."""
    from wavlm2audio import audio
    from wavlm2audio.cli import batch
    from wavlm2audio.storage import audio_writer, feature_files, pipes

    reads, writes = feature_files.SUFFIXES, list(audio.FORMATS)
    plan = batch.plan(inputs, output, reads=reads, writes=writes, chosen=kind)
    vocoder = _load(model, encodes=False, device=device, precision=precision, tune=tune)
    from wavlm2audio.inference.bandwidth import Widener
    from wavlm2audio.speaking import parse_rate, without_input

    wanted = without_input(parse_rate(rate))

    def job(source: Path, sink: Path, suffix: str, watch: "Watch") -> None:
        widener = Widener(vocoder.sample_rate, wanted)
        with pipes.as_file(source, "rb") as file:
            made = widener.stream(watch(vocoder.decode_stream(file)))
            audio_writer.encode(sink, made, suffix, widener.rate)

    batch.each_file(plan, job, vocoder, "Decoding", rate, overwrite=overwrite)


@app.command(epilog="Example: wavlm2audio export fidelity -o onnx/")
def export(
    model: Annotated[str, typer.Argument(help="Anything that --model takes.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder for the two files.")],
    encoder: EncoderCopy = None,
) -> None:
    """Write a model's encoder and decoder as ONNX, for any length."""
    extras.require("export")
    from wavlm2audio.inference.export import export_onnx

    export_onnx(_load(model, device="cpu", encoder=encoder).module, output)
