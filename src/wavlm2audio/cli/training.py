"""train and fit."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wavlm2audio.cli.options import Assignments, Data, Device, Normalize
from wavlm2audio.errors import InputError
from wavlm2audio.progress import console

if TYPE_CHECKING:
    from wavlm2audio.training.loop import Position
    from wavlm2audio.training.recipe import Recipe

app = typer.Typer()

RecipeName = Annotated[
    str, typer.Argument(help="fidelity, latent, paper, paper-no-gan, ... or a YAML file.")
]
Encoder = Annotated[str | None, typer.Option(help="A hub id or a folder.")]
Layers = Annotated[str | None, typer.Option(help="3, 4-12, 2,6 or last:9.")]
Features = Annotated[
    str | None, typer.Option(help="A folder of .npy or .pt arrays, in place of an encoder.")
]
FrameRate = Annotated[
    float | None, typer.Option(help="Of --features. By default it is worked out.")
]
Units = Annotated[int | None, typer.Option(help="Decode this many k-means units of the layers.")]
Steps = Annotated[int | None, typer.Option(help="Stop after this many steps.")]
BatchSize = Annotated[int | None, typer.Option(help="Crops for each process.")]
Init = Annotated[str | None, typer.Option(help="A model to start from.")]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16", "float16"] | None,
    typer.Option(help="Mixed precision. auto uses it where the device is faster in it."),
]


def recipe_with(source: str, assignments: list[str] | None, **options: Any) -> "Recipe":
    from wavlm2audio import extras

    extras.require("train")
    from wavlm2audio.training.recipe import load_recipe, parse_overrides

    given = {name: value for name, value in options.items() if value is not None}
    recipe = load_recipe(source, given | parse_overrides(assignments or []))
    if foreign := [name for name in given if name not in type(recipe).model_fields]:
        raise InputError(f"The recipe {source} takes no {' or '.join(foreign)}.")
    return recipe


def _features(
    encoder: str | None,
    layers: str | None,
    features: str | None,
    frame_rate: float | None,
    units: int | None,
    normalize: bool,
) -> dict[str, Any]:
    if features and (encoder or layers):
        raise InputError("--features takes the place of --encoder and --layers.")
    own = {"features": features, "frame_rate": frame_rate, "units": units}
    return {"encoder": encoder, "layers": layers, "normalize": None if normalize else False} | own


def _report(position: "Position", model: Path) -> None:
    if os.environ.get("RANK", "0") == "0":
        console.print(f"{model} is ready, after {position.step} steps.")
        print(f"Validation: {position.summary}")


@app.command(
    epilog="Examples:\n\nwavlm2audio train fidelity --data corpus/ -o runs/mine\n\n"
    "torchrun --nproc-per-node 4 -m wavlm2audio train paper --data corpus/ -o runs/paper"
)
def train(
    recipe: RecipeName,
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The run's folder.")],
    encoder: Encoder = None,
    layers: Layers = None,
    features: Features = None,
    frame_rate: FrameRate = None,
    units: Units = None,
    normalize: Normalize = True,
    steps: Steps = None,
    batch_size: BatchSize = None,
    assignments: Assignments = None,
    init: Init = None,
    cache: Annotated[
        Path | None, typer.Option(help="A folder of cached features for runs to share.")
    ] = None,
    device: Device = "auto",
    precision: Precision = None,
) -> None:
    """Train a model. The same command again continues the run."""
    settings = recipe_with(
        recipe,
        assignments,
        **_features(encoder, layers, features, frame_rate, units, normalize),
        steps=steps,
        batch_size=batch_size,
        init=init,
        precision=precision,
    )
    from wavlm2audio.training import run
    from wavlm2audio.training.data.sources import CachePlace

    place = CachePlace(cache) if cache else None
    _report(run.train(settings, data, output, device=device, cache_place=place), output / "model")


@app.command(
    epilog="Examples:\n\nwavlm2audio fit --encoder microsoft/wavlm-base-plus --layers 6 "
    "--data corpus/ -o layer6/\n\nwavlm2audio fit --features mels/ --data corpus/ -o mel/"
)
def fit(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model's folder.")],
    encoder: Encoder = None,
    layers: Layers = None,
    features: Features = None,
    frame_rate: FrameRate = None,
    units: Units = None,
    normalize: Normalize = True,
    minutes: Annotated[float, typer.Option(help="Wall-clock time for everything.")] = 10,
    init: Annotated[
        str | None, typer.Option(help="A model to start from. By default, the nearest bundled one.")
    ] = None,
    assignments: Assignments = None,
    device: Device = "auto",
    precision: Precision = None,
) -> None:
    """Make a decoder for any encoder's layers, or for your own features, in minutes."""
    started = time.monotonic()
    if not (layers or features):
        raise InputError("Give --layers of an encoder, or a folder of --features.")
    options = _features(encoder, layers, features, frame_rate, units, normalize)
    options |= {"minutes": minutes, "init": init}
    recipe = recipe_with("fit", assignments, precision=precision, **options)
    from wavlm2audio.training import fit as fitting

    _report(fitting.fit(recipe, data, output, device=device, started=started), output)
