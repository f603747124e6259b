"""Finding inputs in folders, and naming their outputs."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wavlm2audio.errors import InputError
from wavlm2audio.storage import records
from wavlm2audio.storage.pipes import is_pipe
from wavlm2audio.storage.writing import protect

log = logging.getLogger(__name__)


class Skipped(Counter[str]):
    """How many of each kind of file were passed over."""

    def __str__(self) -> str:
        kinds = ", ".join(f"{count} {kind}" for kind, count in self.most_common())
        return f"Skipped: {kinds}."


@dataclass
class Plan:
    pairs: list[tuple[Path, Path]] = field(default_factory=list)  # Each input, and its output.
    skipped: Skipped = field(default_factory=Skipped)
    named: bool = False  # Whether the user typed the output's name.
    suffix: str = ""  # Of the format to write, for a pipe.
    makers: dict[Path, Callable[[], object]] = field(default_factory=dict)  # Of inputs yet to cut.

    @property
    def paths(self) -> list[Path]:
        return [path for path, _ in self.pairs]


def walk(
    top: Path, skipped: Skipped, avoided: Path | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """`top` and the folders under it, parents first, each with the names of its files."""
    pending, visited = [top], dict[Path, Path]()
    while pending:
        folder = pending.pop()
        if (real := folder.resolve()) in visited:
            log.warning("Warning: %s leads back to %s, and is skipped.", folder, visited[real])
        elif avoided and folder != top and real == avoided.resolve():
            skipped["output folder"] += 1
        else:
            visited[real] = folder
            inner, names = _contents(folder, skipped)
            yield folder, names
            pending += [folder / name for name in reversed(inner)]


def _contents(folder: Path, skipped: Skipped) -> tuple[list[str], list[str]]:
    inner: list[str] = []
    names: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] == ".":
                if entry.name not in (records.FILE, ".lock", ".DS_Store"):
                    skipped["hidden"] += 1
                continue
            try:
                (inner if entry.is_dir() else names).append(entry.name)
            except OSError as error:
                log.warning("Warning: %s is skipped: %s.", entry.path, error.strerror)
    return sorted(inner), sorted(names)


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower() or "with no suffix"


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """A folder's own files with one of these suffixes in any case, hidden ones aside."""
    names = sorted(name for name in os.listdir(folder) if suffix_of(name) in suffixes)
    return [folder / name for name in names if name[0] != "." and not os.path.isdir(folder / name)]


def listed_in(table: Path, names: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Mirrored from the table's folder or, if they lie elsewhere, from the one that holds them."""
    if not names:
        raise InputError(f"{table} lists no files.")
    top = Path(os.path.abspath(table.parent))
    paths = list(dict.fromkeys(Path(os.path.abspath(top / name)) for name in names))
    if not all(path.is_relative_to(top) for path in paths):
        top = Path(os.path.commonpath([path.parent for path in paths]))
    return [(path, path.relative_to(top)) for path in paths]


def gather(
    inputs: Sequence[Path],
    suffixes: Collection[str],
    avoided: Path | None = None,
    tables: Mapping[Path, Sequence[tuple[Path, Path]]] | None = None,
) -> Plan:
    """Each input file, with its place in a tree that mirrors the inputs.

    `tables` has those pairs for each manifest or dataset among them.
    """
    found = Plan()
    for source in inputs:
        if tables and source in tables:
            found.pairs += tables[source]
            continue
        if not (source.exists() or is_pipe(source)):
            raise InputError(f"{source} does not exist.")
        if not source.is_dir():
            found.pairs.append((source, Path(source.name)))
            continue
        top, before = Path(source.resolve().name if len(inputs) > 1 else ""), len(found.pairs)
        for folder, names in walk(source, found.skipped, avoided):
            found.skipped.update(s for s in map(suffix_of, names) if s not in suffixes)
            paths = (folder / name for name in names if suffix_of(name) in suffixes)
            found.pairs += [(path, top / path.relative_to(source)) for path in paths]
        if len(found.pairs) == before:
            kind = "audio files" if ".wav" in suffixes else f"{' or '.join(suffixes)} files"
            raise InputError(f"{source} has no {kind}. {found.skipped or ''}".strip())
    return found


def listed(inputs: Sequence[Path], suffixes: Collection[str]) -> list[Path]:
    """The files, once what was skipped has been reported."""
    found = gather(inputs, suffixes)
    if found.skipped:
        log.info("%s: %s", ", ".join(map(str, inputs)), found.skipped)
    return found.paths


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


def plan(
    inputs: Sequence[Path],
    output: Path,
    *,
    reads: Collection[str],
    writes: Sequence[str],
    tables: Mapping[Path, Sequence[tuple[Path, Path]]] | None = None,
) -> Plan:
    """Pairs each input file with its output. A folder's files end in `writes[0]`."""
    found = gather(inputs, reads, output, tables)
    single = len(inputs) == 1 and not (inputs[0].is_dir() or tables)
    names_a_file = not output.is_dir() and output.suffix.lower() in writes
    if is_pipe(output):
        if not single:
            raise InputError("A pipe takes one input's result. Give a folder as the output.")
        suffix = output.suffix if names_a_file else writes[0]
        return Plan([(inputs[0], output)], named=True, suffix=suffix)
    if any(map(is_pipe, inputs)) and not (single and names_a_file):
        raise InputError(f"From a pipe, give one input and name the output, as in out{writes[0]}.")
    if single and names_a_file:
        targets = [output]
    elif single and output.suffix and not output.is_dir():
        raise InputError(f"Cannot write {output.suffix} files. Choose from {', '.join(writes)}.")
    elif names_a_file or output.is_file():
        raise InputError(f"The output must be a folder here, and {output} names a file.")
    else:
        names = distinct_names([name for _, name in found.pairs], writes[0])
        targets = [output / name for name in names]
    protect(found.paths, targets)
    return Plan(list(zip(found.paths, targets, strict=True)), found.skipped, names_a_file)
