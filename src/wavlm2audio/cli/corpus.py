"""clean and review."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from wavlm2audio import extras
from wavlm2audio.cli.options import Port
from wavlm2audio.cli.show import print_table
from wavlm2audio.errors import InputError

app = typer.Typer()


@app.command(
    epilog="Examples:\n\nwavlm2audio clean siwis/ fr_FR/ cv-corpus/fr/ -o corpus/ --split paper\n\n"
    "wavlm2audio clean interviews/ -o corpus/ --segment --min-snr 15"
)
def clean(
    sources: Annotated[
        list[Path],
        Argument(help="Downloaded corpora, manifests, or any audio."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The folder to make, or to continue.")],
    min_seconds: Annotated[float, Option(help="Drop shorter clips.")] = 1,
    max_seconds: Annotated[float, Option(help="Drop longer clips.")] = 20,
    max_silence: Annotated[float, Option(help="The largest share of silence.")] = 0.5,
    max_clipped: Annotated[float, Option(help="The largest share of clipped samples.")] = 0.001,
    min_snr: Annotated[float, Option(help="The lowest signal-to-noise ratio, in dB.")] = 20,
    segment: Annotated[bool, Option("--segment", help="Cut long recordings at pauses.")] = False,
    split: Annotated[
        Literal["speakers", "paper"], Option(help="paper: Common Voice is the test set.")
    ] = "speakers",
    validation: Annotated[float, Option(help="The share of hours for validation.")] = 0.05,
    test: Annotated[float, Option(help="The share of hours for testing.")] = 0.05,
    test_clips: Annotated[
        int | None, Option(min=1, help="Keep this many test clips, by gender and duration.")
    ] = None,
    seed: Annotated[int, Option(help="Of the splits.")] = 0,
) -> None:
    """Turn downloaded corpora into a clean training set, with a report."""
    extras.require("clean")
    from wavlm2audio.corpus import clean as cleaning
    from wavlm2audio.corpus.ledger import REJECTED
    from wavlm2audio.corpus.splits import Splitting
    from wavlm2audio.corpus.steps import Thresholds
    from wavlm2audio.corpus.summary import KEPT

    thresholds = Thresholds(min_seconds, max_seconds, max_silence, max_clipped, min_snr, segment)
    splitting = Splitting(split, validation, test, test_clips, seed)
    summary = cleaning.clean(sources, output, thresholds, splitting)
    lines = {"in": (), **{reason: (reason,) for reason in summary.reasons}, "kept": (KEPT,)}
    rows = [
        [name, *(str(summary.total(*reasons, corpus=corpus)) for corpus in summary.corpora)]
        for name, reasons in lines.items()
    ]
    print_table(["Clips", *summary.corpora], rows)
    print(", ".join(f"{name}: {amount}" for name, amount in summary.splits.items()))
    print(*summary.advice, f"See {output / 'report.html'}", sep="\n")
    if not summary.usable:
        raise InputError(f"Nothing was kept from these sources. {output / REJECTED} says why.")


@app.command(epilog="Example: wavlm2audio review corpus/")
def review(
    folder: Annotated[Path, Argument(help="A folder that clean made.")],
    clips: Annotated[int, Option(min=1, help="How many to hear from each corpus.")] = 100,
    port: Port = 8765,
) -> None:
    """Listen to a sample of each cleaned corpus in the browser. Reject clips, or keep them."""
    extras.require("clean")
    from wavlm2audio.corpus import ledger, review
    from wavlm2audio.web import local
    from wavlm2audio.web.review import review_app

    if not (folder / ledger.FILE).is_file():
        raise InputError(f"{folder} was not made by wavlm2audio clean.")
    with ledger.Ledger.open(folder) as opened:
        local.serve(review_app(review.Review(opened, clips)), port)
