"""Finds the references to score, with the estimates and the transcript of each."""

from collections.abc import Sequence
from pathlib import Path

from wavlm2audio import audio
from wavlm2audio.corpus import manifest, pairing, tables, toolkits
from wavlm2audio.corpus.clips import Clip, read_clips
from wavlm2audio.errors import InputError

_NAME_COLUMNS = "path", "file_name", "filename", "file", "audio", "id", "utterance", "clip"


def references(source: Path, split: str | None) -> list[Clip]:
    clips = read_clips(source)
    if not (chosen := [clip for clip in clips if split in (None, clip.split)]):
        present = ", ".join(sorted({clip.split for clip in clips} - {""})) or "none"
        raise InputError(f"{source} has no split {split!r}. Its splits: {present}.")
    return chosen


def estimates(clips: Sequence[Clip], source: Path) -> tuple[dict[str, Path], list[Path]]:
    """The estimate of each reference that has one, and the files of both sides left over."""
    if source.is_file() and len(clips) == 1:
        return {clips[0].name: source}, []
    paired, spare = pairing.pair(clips, pairing.files(source, audio.SUFFIXES))
    if not paired:
        raise InputError(
            f"No file in {source} has the relative path of a reference, such as {clips[0].name}."
        )
    alone = [Path(c.name) if c.excerpt else c.file for c in clips if c.name not in paired]
    return paired, [*alone, *spare]


def transcripts(clips: Sequence[Clip], source: Path) -> dict[str, str]:
    """By clip, from a table, a Kaldi `text` file or a dataset."""
    texts = {name: text for name, text in _texts(source).items() if text.strip()}
    paired = pairing.pair(clips, texts)[0]
    # The table may name its clips from another folder than the references do.
    by_file: dict[str, list[str]] = {}
    for name, text in texts.items():
        by_file.setdefault(Path(name).name, []).append(text)
    unique = {name: found[0] for name, found in by_file.items() if len(found) == 1}
    paired = pairing.pair(clips, unique)[0] | paired
    if missing := [clip.name for clip in clips if clip.name not in paired]:
        raise InputError(
            f"{source} has no text for {len(missing)} of {len(clips)} clips, such as {missing[0]}."
        )
    return paired


def _texts(source: Path) -> dict[str, str]:
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if source.is_dir() or toolkits.reader_of(source):
        return {clip.name: clip.text for clip in read_clips(source)}
    if not any(tables.has_column(source, name) for name in manifest.TEXT_COLUMNS):
        if source.suffix.lower() in (".tsv", ".csv"):
            raise InputError(f"{source} has no column named {' or '.join(manifest.TEXT_COLUMNS)}.")
        return tables.keyed(source)
    texts: dict[str, str] = {}
    literal = tables.has_column(source, "client_id")  # Common Voice quotes nothing.
    for row in tables.read(source, _NAME_COLUMNS, quoted=not literal):
        name = next(row[column] for column in _NAME_COLUMNS if column in row).replace("\\", "/")
        text = next(filter(None, map(row.get, manifest.TEXT_COLUMNS)), "")
        if texts.setdefault(name, text) != text:
            raise InputError(f"{source} has two different texts for {name}.")
    return texts
