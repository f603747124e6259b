"""Writing files without harm: whole or not at all, and never over an input."""

import errno
import os
import stat
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from wavlm2audio.errors import InputError

LEFTOVERS = f".{'[0-9a-f]' * 32}.part"


def is_full_disk(error: Exception) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def lock(file: IO[Any], *, wait: bool = False) -> None:
    """Some network file systems have no locks."""
    with suppress(OSError):
        _hold(file, wait=wait)


def _hold(file: IO[Any], *, wait: bool = False) -> None:
    """Marks a file as in use until it is closed. Windows does so by itself."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def check_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} exists and is not a regular file.")
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InputError(f"{path} is read-only.")


@contextmanager
def atomic(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yields a scratch path that becomes `path`, with its mode, only if the block succeeds.

    `durable` also survives a power cut, at the cost of waiting for the disk.
    """
    check_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with scratch.open("xb") as held:
            lock(held)
            if path.exists():
                _copy_access(path, scratch)
            yield scratch
            if durable:
                os.fsync(held.fileno())
            if sys.platform == "win32":
                held.close()
            scratch.replace(path)
    except OSError as error:
        if is_full_disk(error) or error.filename == str(scratch):  # Named as the user knows it.
            raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    with suppress(OSError):  # FAT has neither modes nor owners, and few users may set an owner.
        new.chmod(stat.S_IMODE(status.st_mode))
        if sys.platform != "win32":
            os.chown(new, status.st_uid, status.st_gid)


def remove_leftovers(scratches: Iterable[Path]) -> None:
    """Of commands that were killed. Those still being written stay."""
    for scratch in scratches:
        with suppress(OSError):
            with scratch.open("rb+") as file:
                _hold(file)
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def require_empty(folder: Path, purpose: str) -> None:
    if folder.exists() and (folder.is_file() or any(p.name[0] != "." for p in folder.iterdir())):
        raise InputError(f"{folder} is not empty, and is not {purpose}. Choose another folder.")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keeps other commands out of a folder, and clears away what a killed one left half done."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another command is writing to {folder}.") from error
    with lock:
        remove_leftovers(folder.rglob(LEFTOVERS))
        yield


def protect(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuses outputs that are inputs, under any name or link."""

    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    existing = {identity(path): path for path in outputs if path.exists()}
    for path in inputs if existing else ():
        if path.exists() and identity(path) in existing:
            raise InputError(
                f"The output {existing[identity(path)]} is also an input. Choose another output."
            )
