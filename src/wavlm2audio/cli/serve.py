"""serve."""

from pathlib import Path
from typing import Annotated

import typer

from wavlm2audio import extras
from wavlm2audio.cli.options import Device, Port, Precision

app = typer.Typer()


@app.command(epilog="Example: wavlm2audio serve --model fidelity --model my-model/")
def serve(
    model: Annotated[
        list[str] | None, typer.Option(help="A model to compare. Repeatable. Default: the bundled.")
    ] = None,
    voice: Annotated[
        list[Path] | None, typer.Option(help="A .voice file for calls to name. Repeatable.")
    ] = None,
    port: Port = 7860,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Reconstruct and convert speech in the browser, and over HTTP."""
    extras.require("web")
    from wavlm2audio.storage import models
    from wavlm2audio.web import local
    from wavlm2audio.web.app import studio_app
    from wavlm2audio.web.studio import Studio

    studio = Studio(
        model or models.bundled_names(), voice or [], device=device, precision=precision
    )
    with studio_app(studio) as page:
        local.serve(page, port)
