"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Inputs = Annotated[
    list[Path],
    Argument(help="Files, folders or manifests. - is standard input.", show_default=False),
]
Output = Annotated[
    Path,
    Option("--output", "-o", help="A file, a folder that will mirror the inputs, or - for a pipe."),
]
Rate = Annotated[
    str | None,
    Option(metavar="HZ", help="24000, 44100, 48000 or input. Above 16000, the top is predicted."),
]
Format = Annotated[
    str | None, Option("--format", help="Of a pipe, or of a folder's files: wav, flac, mp3, ...")
]
Model = Annotated[
    str,
    Option(help="A bundled name (fidelity, latent), a folder, a hub id, published or a .pt file."),
]
EncoderCopy = Annotated[
    str | None, Option(help="A local copy of the model's encoder, for use without a network.")
]
Device = Annotated[str, Option(help="cpu, cuda, cuda:1 or mps. auto takes the best one present.")]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16", "float16"],
    Option(help="auto uses 16 bits where the device is faster in them.", case_sensitive=False),
]
Data = Annotated[
    Path, Option(help="A folder of audio, a manifest, or a Kaldi, Lhotse, NeMo or hub dataset.")
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as losses.mel=30."),
]
Port = Annotated[int, Option(help="On 127.0.0.1. 0 takes any free one.")]
Protocol = Annotated[
    Literal["default", "published"],
    Option(help="published: 10 s chunks, 25% waveform overlap, and the peak at 0.95."),
]
Track = Annotated[
    int | None, Option(min=1, help="The audio track to read, from 1. Otherwise the file's default.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Redo everything, and replace any file in the output folder.")
]
Tune = Annotated[bool, Option(help="--no-tune runs plain torch layers, which is slower.")]
Normalize = Annotated[
    bool, Option(help="--no-normalize feeds the encoder raw audio, as kNN-VC feeds WavLM-Large.")
]
