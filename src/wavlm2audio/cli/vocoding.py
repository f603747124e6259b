"""reconstruct, encode, decode and export."""

from functools import partial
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
    Normalize,
    Output,
    Overwrite,
    Precision,
    Protocol,
    Rate,
    Track,
    Tune,
)
from wavlm2audio.errors import InputError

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
    "wavlm2audio encode clips/ -o features/ --bare\n\n"
    "wavlm2audio encode clips/ -o whisper/ --encoder openai/whisper-base --layers 2"
)
def encode(
    inputs: Inputs,
    output: Output,
    model: Model = "fidelity",
    layers: Annotated[
        str | None, typer.Option(help="Write these layers of --encoder instead: 6, 4-12 or 2,6.")
    ] = None,
    bare: Annotated[bool, typer.Option("--bare", help="Write .npy to a folder or a pipe.")] = False,
    with_pitch: WithPitch = False,
    track: Track = None,
    overwrite: Overwrite = False,
    encoder: Annotated[
        str | None,
        typer.Option(help="With --layers, any encoder. Otherwise a copy of the model's."),
    ] = None,
    normalize: Normalize = True,
    device: Device = "auto",
    precision: Precision = "auto",
    tune: Tune = True,
) -> None:
    """Write the features of speech, at 50 frames a second."""
    from wavlm2audio import audio
    from wavlm2audio.cli import batch
    from wavlm2audio.storage import feature_files, pipes

    if layers is None and not normalize:
        raise InputError(
            "--no-normalize goes with --layers. A model knows how to feed its encoder."
        )
    options: dict[str, Any] = {"device": device, "precision": precision, "tune": tune}
    planned = partial(batch.plan, inputs, output, reads=audio.SUFFIXES)
    plan, count = planned(writes=[".npy"] if bare else feature_files.SUFFIXES), 1
    source: Any
    if layers is None:
        source = _load(model, encoder=encoder, **options)
    else:
        with loading():
            from wavlm2audio import Layers
            from wavlm2audio.vocoder import load_module

            name = encoder or load_module(model).config.reads.name
            source = Layers(name, layers, normalize=normalize, **options)
        if (count := len(source.config.layers)) > 1:
            plan = planned(writes=[".npy"])

    def job(path: Path, sink: Path, suffix: str, watch: "Watch") -> None:
        blocks = watch(audio.stream(path, rate=source.input_rate, track=track))
        parts = source.encode_stream(blocks, with_pitch=with_pitch)
        with pipes.as_file(sink, "wb") as file:
            if count > 1:
                feature_files.write_layers(file, parts, count)
            else:
                feature_files.write(file, parts, suffix)

    batch.each_file(plan, job, source, "Encoding", with_pitch, track, overwrite=overwrite)


@app.command(
    epilog="Examples:\n\nwavlm2audio decode speech.safetensors -o speech.wav\n\n"
    "wavlm2audio decode predicted/ -o audio/ --model latent"
)
def decode(
    inputs: Inputs,
    output: Output,
    model: Model = "fidelity",
    pitch: Annotated[
        Path | None,
        typer.Option(help="An array of Hz every 10 ms, audio to track, or a folder of either."),
    ] = None,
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

    reads, writes = (*feature_files.SUFFIXES, ".pt"), list(audio.FORMATS)
    plan = batch.plan(inputs, output, reads=reads, writes=writes, chosen=kind)
    vocoder = _load(model, encodes=False, device=device, precision=precision, tune=tune)
    from wavlm2audio.cli.tracks import Tracks
    from wavlm2audio.inference.bandwidth import Widener
    from wavlm2audio.speaking import parse_rate, without_input

    wanted, tracks = without_input(parse_rate(rate)), Tracks(pitch, plan, output, vocoder)

    def job(source: Path, sink: Path, suffix: str, watch: "Watch") -> None:
        widener = Widener(vocoder.sample_rate, wanted)
        with pipes.as_file(source, "rb") as file:
            made = widener.stream(watch(vocoder.decode_stream(file, pitch=tracks.of(source))))
            audio_writer.encode(sink, made, suffix, widener.rate)

    batch.each_file(plan, job, vocoder, "Decoding", rate, *tracks.stamps, overwrite=overwrite)


@app.command(epilog="Example: wavlm2audio export fidelity -o onnx/")
def export(
    model: Annotated[str, typer.Argument(help="Anything that --model takes.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder for the graphs.")],
    with_pitch: Annotated[
        bool, typer.Option("--with-pitch", help="The decoder takes a track.")
    ] = False,
    encoder: EncoderCopy = None,
) -> None:
    """Write a model's encoder and decoder as ONNX, for any length."""
    extras.require("export")
    from wavlm2audio.inference.export import export_onnx

    export_onnx(
        _load(model, encodes=False, device="cpu", encoder=encoder).module,
        output,
        with_pitch=with_pitch,
    )
