"""evaluate and ablate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from wavlm2audio import extras
from wavlm2audio.cli import training
from wavlm2audio.cli.options import Assignments, Data, Device, Precision, Protocol
from wavlm2audio.cli.show import print_table
from wavlm2audio.errors import InputError
from wavlm2audio.progress import console

if TYPE_CHECKING:
    from wavlm2audio.evaluation.results import Results
    from wavlm2audio.studies.ablations import Study

app = typer.Typer()
ablate = typer.Typer(help="Run the paper's studies.", no_args_is_help=True)
app.add_typer(ablate, name="ablate")

Measures = Annotated[
    str | None,
    Option(help="paper (the default), all, or a list such as pesq,stoi,dnsmos,similarity,cer."),
]
StudyFolder = Annotated[Path, Option("--output", "-o", help="The study's folder.")]
Test = Annotated[Path | None, Option(help="Clips to score, instead of the validation speakers.")]


def _show(results: "Results", rows: list[list[str]]) -> None:
    print_table(rows[0], rows[1:])
    for note in results.notes():
        print(note)
    for error in results.errors:
        console.print(f"Error: {error}")
    if results.errors:
        raise typer.Exit(1)


@app.command(
    epilog="Examples:\n\nwavlm2audio evaluate originals/ ours/ theirs/ --table scores.tex\n\n"
    "wavlm2audio evaluate corpus/ --split test --model fidelity --model latent --html a.html\n\n"
    "wavlm2audio evaluate sources/ converted/ --target other-clips-of-the-voice/"
)
def evaluate(
    reference: Annotated[Path, Argument(help="A file, a folder, a manifest or a dataset.")],
    estimates: Annotated[
        list[Path] | None, Argument(help="A file or folder to score, for each system.")
    ] = None,
    model: Annotated[
        list[str] | None, Option(help="Reconstruct with it first. Repeat to compare.")
    ] = None,
    measures: Measures = None,
    split: Annotated[str | None, Option(help="One split of a manifest.")] = None,
    target: Annotated[Path | None, Option(help="Score a conversion against this voice.")] = None,
    text: Annotated[Path | None, Option(help="Real transcripts, for wer and cer.")] = None,
    table: Annotated[Path | None, Option(help="Write the means as .md or .tex.")] = None,
    csv: Annotated[Path | None, Option(help="Write a row for each clip.")] = None,
    json: Annotated[Path | None, Option(help="Write the clips, means and settings.")] = None,
    html: Annotated[Path | None, Option(help="Write a listening page.")] = None,
    crepe: Annotated[Literal["tiny", "full"], Option(help="The pitch tracker's size.")] = "tiny",
    whisper: Annotated[str, Option(help="A Whisper size, hub id or folder.")] = "whisper-base",
    language: Annotated[str | None, Option(help="Such as fr. Detected if not given.")] = None,
    protocol: Protocol = "default",
    with_pitch: Annotated[
        bool, Option("--with-pitch", help="Give each model a pitch track.")
    ] = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Score any vocoder's output, or compare models."""
    extras.require("evaluate")
    from wavlm2audio import audio
    from wavlm2audio.corpus import manifest
    from wavlm2audio.evaluation import paper_tables, scoring
    from wavlm2audio.storage import writing

    reports = [path for path in (csv, json, html, table) if path]
    writing.protect([reference, reference / manifest.NAME, text or reference], reports)
    if table:
        paper_tables.check_name(table)
    if len({path.resolve() for path in reports}) < len(reports):
        raise InputError("--csv, --json, --html and --table need a file each.")
    for path in reports:
        if path.is_dir() or path.suffix.lower() in audio.SUFFIXES:
            raise InputError(f"{path} names audio or a folder. Choose another name for the report.")
    results = scoring.evaluate(
        reference,
        estimates,
        models=model or (),
        measures=measures,
        split=split,
        target=target,
        text=text,
        html=html,
        crepe=crepe,
        whisper=whisper,
        language=language,
        protocol=protocol,
        with_pitch=with_pitch,
        device=device,
        precision=precision,
    )
    if table:
        results.write_table(table)
    if csv:
        results.write_csv(csv)
    if json:
        results.write_json(json)
    _show(results, results.table())


def _study(
    recipe: str,
    assignments: list[str] | None,
    measures: str | None,
    where: dict[str, Any],
    **options: Any,
) -> "Study":
    extras.require("train", "evaluate")
    settings = training.recipe_with(recipe, assignments, **options)
    from wavlm2audio.evaluation.measures import Options, choose
    from wavlm2audio.studies.ablations import Study

    return Study(settings, options=Options(choose(measures, has_target=False)), **where)


def _numbers(text: str) -> list[int]:
    try:
        return [int(number) for number in text.replace(",", " ").split()]
    except ValueError as error:
        raise InputError(f"Give numbers with commas between them, not {text!r}.") from error


@ablate.command(
    epilog="Example: wavlm2audio ablate layers study --data corpus/ -o layers/ --last 7,9"
)
def layers(
    data: Data,
    output: StudyFolder,
    recipe: training.RecipeName = "study",
    last: Annotated[
        str, Option(help="Each N for a learned fusion of the last N layers.")
    ] = "4,7,9,13",
    single: Annotated[str, Option(help="Each layer to try alone.")] = "0,3,6,12",
    average: Annotated[str, Option(help="Each N for a plain average of the last N.")] = "9",
    encoder: training.Encoder = None,
    steps: training.Steps = None,
    batch_size: training.BatchSize = None,
    assignments: Assignments = None,
    test: Test = None,
    measures: Measures = None,
    device: Device = "auto",
) -> None:
    """Train one model for each choice of layers, on equal budgets, and plot their scores."""
    where = {"data": data, "output": output, "test": test, "device": device}
    study = _study(
        recipe, assignments, measures, where, encoder=encoder, steps=steps, batch_size=batch_size
    )
    results = study.layers(_numbers(last), _numbers(single), _numbers(average))
    from wavlm2audio.studies.plots import plot_layers

    plot_layers(results, output / "layers.png")
    console.print(f"The plot is {output / 'layers.png'}.")
    by_model = [list(column) for column in zip(*results.table(), strict=True)]
    _show(results, by_model[: 1 + len(results.systems)])


@ablate.command(epilog="Example: wavlm2audio ablate gan paper --data corpus/ -o gan/")
def gan(
    data: Data,
    output: StudyFolder,
    recipe: training.RecipeName = "study-gan",
    encoder: training.Encoder = None,
    layers: training.Layers = None,
    steps: training.Steps = None,
    batch_size: training.BatchSize = None,
    assignments: Assignments = None,
    test: Test = None,
    measures: Measures = None,
    device: Device = "auto",
) -> None:
    """Train with and without discriminators from one warm-up, and compare them clip by clip."""
    where = {"data": data, "output": output, "test": test, "device": device}
    options = {"encoder": encoder, "layers": layers, "steps": steps, "batch_size": batch_size}
    results = _study(recipe, assignments, measures, where, **options).gan()
    _show(results, results.table())
