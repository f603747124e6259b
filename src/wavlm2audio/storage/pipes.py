"""Standard input and output, written `-`, and named pipes. Neither can seek or be read twice."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from wavlm2audio.errors import InputError

STANDARD = Path("-")


def is_pipe(path: Path) -> bool:
    return path == STANDARD or path.is_fifo()


@contextmanager
def opened(path: Path, mode: str) -> Iterator[IO[bytes]]:
    if path != STANDARD:
        with path.open(mode) as file:
            yield file
        return
    standard = sys.stdin if mode == "rb" else sys.stdout
    if standard.isatty():
        raise InputError("- stands for a pipe, and this is a terminal.")
    yield standard.buffer
    standard.flush()


@contextmanager
def as_file(path: Path, mode: str, suffix: str = "") -> Iterator[Path]:
    """A file in place of a pipe, for formats that must seek. Any other path stays as it is."""
    if not is_pipe(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="wavlm2audio-") as folder, opened(path, mode) as pipe:
        copy = Path(folder, "piped" + suffix)
        if mode == "rb":
            with copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
        yield copy
        if mode == "wb":
            with copy.open("rb") as file:
                shutil.copyfileobj(file, pipe)
