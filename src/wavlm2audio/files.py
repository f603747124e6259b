"""Finding inputs, naming outputs and writing them without harm."""

import errno
import os
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from wavlm2audio.errors import InputError


def is_full_disk(error: Exception) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` only if the block succeeds.

    `durable` also survives a power cut, at the cost of waiting for the disk.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"{path} exists and is not a regular file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        if is_full_disk(error):  # Named as the user knows it, not by its scratch name.
            raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def parsing(path: Path | str, kind: str) -> Iterator[None]:
    """Turns whatever a damaged file of tensors raises into one line."""
    try:
        yield
    except InputError:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError, EOFError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: not {kind}, or damaged ({reason})") from error


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def require_empty(folder: Path, purpose: str) -> None:
    if folder.exists() and (folder.is_file() or any(p.name[0] != "." for p in folder.iterdir())):
        raise InputError(f"{folder} is not empty, and is not {purpose}. Choose another folder.")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keeps other commands out of a folder, and clears away what a killed one left half done."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another command is writing to {folder}.") from error
    with lock:
        for scratch in folder.rglob(f".{'[0-9a-f]' * 32}.part"):
            scratch.unlink()
        yield


def folders(top: Path, skip: Path | None = None) -> Iterator[Path]:
    """`top` and the folders under it, parents first, hidden ones aside."""
    pending, visited = [top], {skip.resolve()} if skip else set()
    while pending:
        folder = pending.pop()
        if (real := folder.resolve()) not in visited:  # A link may lead back up the tree.
            visited.add(real)
            yield folder
            with os.scandir(folder) as entries:
                inner = [entry.name for entry in entries if entry.is_dir() and entry.name[0] != "."]
            pending += [folder / name for name in sorted(inner, reverse=True)]


def files_in(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """A folder's own files with one of these suffixes in any case, hidden ones aside."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.name[0] != "." and not entry.is_dir()]
    return (
        folder / name for name in sorted(names) if os.path.splitext(name)[1].lower() in suffixes
    )


def gather(inputs: Sequence[Path], suffixes: Collection[str]) -> list[tuple[Path, Path]]:
    """Each input file, with its place in a tree that mirrors the inputs."""
    gathered = []
    for source in inputs:
        if not source.exists():
            raise InputError(f"{source} does not exist.")
        if not source.is_dir():
            gathered.append((source, Path(source.name)))
            continue
        paths = [path for folder in folders(source) for path in files_in(folder, suffixes)]
        if not paths:
            raise InputError(f"{source} has no files ending in {', '.join(sorted(suffixes))}.")
        top = Path(source.resolve().name if len(inputs) > 1 else "")
        gathered += [(path, top / path.relative_to(source)) for path in paths]
    return gathered


def listed(inputs: Sequence[Path], suffixes: Collection[str]) -> list[Path]:
    return [path for path, _ in gather(inputs, suffixes)]


def distinct_names(names: Sequence[Path], suffix: str) -> list[Path]:
    """Gives each name `suffix`, and keeps them apart: a.wav and a.mp3 give a.wav and a.mp3.wav."""

    def key(path: Path) -> str:
        return str(path).casefold()  # Many file systems ignore case.

    claims = Counter(key(name.with_suffix(suffix)) for name in names)
    taken: Counter[str] = Counter()
    results = []
    for name in names:
        wanted = name.with_suffix(suffix)
        if claims[key(wanted)] > 1 and name.suffix.lower() != suffix:
            wanted = name.with_name(name.name + suffix)
        result = wanted
        while taken[key(result)]:
            taken[key(wanted)] += 1
            result = wanted.with_stem(f"{wanted.stem}-{taken[key(wanted)]}")
        taken[key(result)] += 1
        results.append(result)
    return results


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


def plan(
    inputs: Sequence[Path],
    output: Path,
    *,
    reads: Collection[str],
    writes: Sequence[str],
    suffix: str | None = None,
) -> list[tuple[Path, Path]]:
    """Pairs each input file with its output. A folder's files end in `suffix`, or `writes[0]`."""
    gathered = gather(inputs, reads)
    sources = [source for source, _ in gathered]
    single = len(inputs) == 1 and not inputs[0].is_dir()
    names_a_file = not output.is_dir() and output.suffix.lower() in writes
    if single and names_a_file:
        targets = [output]
    elif single and output.suffix and not output.is_dir():
        raise InputError(f"Cannot write {output.suffix} files. Choose from {', '.join(writes)}.")
    elif names_a_file or output.is_file():
        raise InputError(f"The output must be a folder here, and {output} names a file.")
    else:
        names = distinct_names([name for _, name in gathered], suffix or writes[0])
        targets = [output / name for name in names]
    protect(sources, targets)
    return list(zip(sources, targets, strict=True))
