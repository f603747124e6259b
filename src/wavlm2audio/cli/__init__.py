"""The command line: parse, call, show. Heavy imports wait until their command runs."""

import logging
import os
import signal
import sys
from typing import Annotated

import typer

from wavlm2audio import __version__
from wavlm2audio.cli import conversion, corpus, scores, serve, training, vocoding
from wavlm2audio.errors import InputError
from wavlm2audio.progress import console

app = typer.Typer(
    help="Turn frozen self-supervised speech features back into speech, and convert voices.",
    epilog="Example: wavlm2audio reconstruct speech.mp3 -o rebuilt.wav",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (vocoding, conversion, corpus, training, scores, serve):
    app.add_typer(commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"wavlm2audio {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


class _ConsoleHandler(logging.Handler):
    """Prints above the progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage())


def main() -> None:
    log = logging.getLogger("wavlm2audio")
    log.handlers, log.propagate = [_ConsoleHandler()], False
    log.setLevel(logging.INFO)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # We name the cause of a failure, once.
    # An exception, unlike the default death, lets half-written files be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # Not nohup.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        app(prog_name="wavlm2audio")
    except (InputError, OSError) as error:
        console.print(f"Error: {error}")
        sys.exit(1)
