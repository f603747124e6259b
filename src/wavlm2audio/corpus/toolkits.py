"""Datasets as speech toolkits keep them: Kaldi, Lhotse, NeMo and the hub's Parquet shards."""

import gzip
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from wavlm2audio import audio
from wavlm2audio.corpus import excerpts, manifest, tables
from wavlm2audio.corpus.excerpts import Excerpt, Row, Segment
from wavlm2audio.corpus.manifest import Recording, gender_of
from wavlm2audio.errors import InputError
from wavlm2audio.storage.folders import Skipped, suffix_of
from wavlm2audio.storage.formats import reading

Fields = dict[str, Any]
Reader = Callable[[Path, Skipped], Iterator[Recording]]

_COMMAND = "made by a command, which is never run"
_ALTERED = "mixed, padded or perturbed by Lhotse"
_JSON = re.compile(r".*\.jsonl?(\.gz)?", re.I)
_SNIFFED_BYTES = 1 << 16
_WHOLE_WITHIN = 0.1  # Seconds.
# Commands that only decode a file, with the words that leave its sound and timing as they are.
_DECODERS = {
    "cat": "",
    "flac": r"-[cdsf]+|--(stdout|decode|silent|totally-silent)",
    "sph2pipe": r"-[fpc]|wav|rif|[12]",
    "sox": r"-[trbcevVqRDG]?\d?|\d+k?|wav|flac|mp3|sph|signed(-integer)?|rate|channels|dither",
    "ffmpeg": r"-(i|f|ar|ac|ab|acodec|c:a|threads|map_channel|loglevel|v|vn|y|nostdin)?"
    r"|-hide_banner|\d+k?|wav|pcm_\w+"
    r"|pipe:1?|0\.0\.\d+|quiet|panic|fatal|error|warning",
}


def reader_of(path: Path) -> Reader | None:
    name = path.name.lower()
    if name == "wav.scp":
        return _kaldi
    if name.endswith(".parquet"):
        return _parquet
    if not (_JSON.fullmatch(name) and path.is_file()):
        return None
    with reading(path, "JSON", OSError, EOFError), _open(path) as file:
        head = file.read(_SNIFFED_BYTES)
    marks = {b"audio_filepath": _nemo, b"supervisions": _cuts, b"recording_id": _supervisions}
    return next((read for key, read in marks.items() if b'"%s"' % key in head), None)


def listings(folder: Path, names: Sequence[str]) -> dict[Path, Reader]:
    """The files among these that list recordings. Lhotse's cuts restate its other manifests."""
    stems = {os.path.splitext(name)[0] for name in names if not _JSON.fullmatch(name)}
    paths = (
        folder / name
        for name in names
        if name.lower().endswith((".scp", ".parquet", ".json", ".jsonl", ".gz"))
        and not (name.lower().endswith(".json") and name[:-5] in stems)  # One clip's own notes.
    )
    found = {path: read for path in paths if (read := reader_of(path))}
    hidden = _supervisions if _cuts in found.values() else None
    return {path: read for path, read in found.items() if read is not hidden}


def is_dataset(path: Path) -> bool:
    """Whether it stands for the clips that it lists, and not for any audio that it holds."""
    if not path.is_dir():
        return path.is_file() and reader_of(path) is not None
    found = False
    for folder, _, names in os.walk(path):
        heard = any(suffix_of(name) in audio.SUFFIXES for name in names)
        if folder == str(path) and ("wav.scp" in names or (not heard and listings(path, names))):
            return True
        if heard:
            return False
        found = found or bool(listings(Path(folder), names))
    return found


def split_named(name: str) -> str:
    """As in train_clean_100, cuts_dev.jsonl.gz or test-00000-of-00002.parquet."""
    named = {manifest.SPLITS.get(word, "") for word in re.split(r"[^a-z]+", name.lower())}
    return next((split for split in ("test", "validation", "train") if split in named), "")


def _open(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _entries(path: Path) -> Iterator[Fields]:
    """One on each line, or one list of them all."""
    with _open(path) as file:
        for line in file:
            if line.lstrip(b"\xef\xbb\xbf \t").startswith(b"["):
                yield from json.loads(line + file.read())
            elif line.strip():
                yield json.loads(line)


def _located(name: str, listing: Path) -> Path:
    """Toolkits write paths from wherever their recipe ran, which is usually above the listing."""
    if os.path.isabs(name := os.path.expanduser(name)):
        return Path(name)
    places = [os.path.join(base, name) for base in _bases(listing, os.getcwd())]
    return Path(next(filter(os.path.isfile, places), places[0]))


@lru_cache(1)
def _bases(listing: Path, working: str) -> list[str]:
    return [*map(str, Path(os.path.abspath(listing)).parents[:4]), working]


def _recording(
    listing: Path,
    identifier: str,
    source: Path,
    excerpt: Excerpt | None,
    about: Fields,
) -> Recording:
    def first(*keys: str) -> str:
        return next((str(about[key]) for key in keys if about.get(key) not in (None, "")), "")

    seconds = excerpt.seconds if isinstance(excerpt, Segment) else None
    if isinstance(excerpt, Segment) and (excerpt.start < 0 or (seconds or 1) < 0 or seconds == 0):
        raise InputError(f"{listing}: {identifier} ends before it starts, or starts before 0 s.")
    return Recording(
        source,
        listing.absolute().parent.name,
        first(*manifest.SPEAKER_COLUMNS, "label"),
        first(*manifest.TEXT_COLUMNS),
        gender_of(first("gender")),
        split=manifest.SPLITS.get(first("split").lower(), ""),
        seconds=seconds,
        identifier=re.sub(r"^\.|[/\\\0]", "_", identifier),
        excerpt=excerpt,
    )


def _kaldi(listing: Path, skipped: Skipped) -> Iterator[Recording]:
    def table(name: str) -> dict[str, str]:
        path = listing.with_name(name)
        return tables.keyed(path) if path.is_file() else {}

    sources, speakers, texts, genders = map(table, (listing.name, "utt2spk", "text", "spk2gender"))
    for utterance, line in (table("segments") or dict.fromkeys(sources, "")).items():
        recording, *times = line.split() or [utterance]
        with reading(f"{listing.parent}, at {utterance}", "a Kaldi folder"):
            name, channel = _decoded(sources[recording])
            start, end = map(float, times[:2] or (0, -1))
            channel = int(times[2]) if times[2:] else channel
        if not name:
            skipped[_COMMAND] += 1
            continue
        source, speaker = _located(name, listing), speakers.get(utterance, "")
        seconds = None if end == -1 else round(end - start, 6)
        whole = not start and seconds is None and channel is None
        about = {"speaker": speaker, "text": texts.get(utterance), "gender": genders.get(speaker)}
        segment = None if whole else Segment(source, start, seconds, channel)
        yield _recording(listing, utterance, source, segment, about)


def _decoded(entry: str) -> tuple[str, int | None]:
    """The file and channel that an entry of wav.scp stands for, if it does no more than that."""
    if not entry.endswith("|"):
        return entry, None
    program, *words = shlex.split(entry[:-1])
    if (harmless := _DECODERS.get(program := os.path.basename(program))) is None:
        return "", None
    files = [word for word in words if not re.fullmatch(harmless, word)]
    side = re.search(r"sph2pipe .*-c (\d)|-map_channel 0\.0\.(\d+)", entry)
    channel = (int(side[1]) - 1 if side[1] else int(side[2])) if side else None
    if words.count("-map_channel") > 1:
        return "", None
    return files[0] if len(files) == 1 else "", channel


def _nemo(listing: Path, skipped: Skipped) -> Iterator[Recording]:
    with reading(listing, "a NeMo manifest"):
        entries = list(_entries(listing))
        segmented = any("offset" in entry for entry in entries)
        for entry in entries:
            source, start = _located(entry["audio_filepath"], listing), entry.get("offset")
            seconds = float(entry.get("duration") or 0) or None
            cut = start or (segmented and _outlasts(source, seconds))
            segment = Segment(source, float(start or 0), seconds) if cut else None
            identifier = (
                f"{source.stem}_{round(1000 * float(start or 0)):07}" if cut else source.stem
            )
            yield _recording(listing, identifier, source, segment, entry)


def _outlasts(source: Path, seconds: float | None) -> bool:
    try:
        return seconds is not None and audio.duration(source) > seconds + _WHOLE_WITHIN
    except InputError:
        return False  # Whatever reads it will say why.


def _supervisions(listing: Path, skipped: Skipped) -> Iterator[Recording]:
    beside = listing.with_name(listing.name.replace("supervisions", "recordings"))
    if beside == listing or not beside.is_file():
        skipped["Lhotse supervisions with no recordings beside them"] += 1
        return
    with reading(listing, "a Lhotse manifest"):
        recordings = {entry["id"]: entry for entry in _entries(beside)}
        for said in _entries(listing):
            yield from _supervised(listing, recordings[said["recording_id"]], said, skipped)


def _cuts(listing: Path, skipped: Skipped) -> Iterator[Recording]:
    with reading(listing, "a Lhotse manifest"):
        for cut in _entries(listing):
            if "recording" not in cut:
                skipped[_ALTERED] += 1
                continue
            for said in cut["supervisions"] or [cut | {"start": 0}]:
                start = max(0, cut["start"] + said["start"])
                placed = {"channel": cut["channel"]} | said | {"start": start}
                yield from _supervised(listing, cut["recording"], placed, skipped)


def _supervised(
    listing: Path, recording: Fields, said: Fields, skipped: Skipped
) -> Iterator[Recording]:
    """Lhotse numbers a recording's channels across all of its sources."""
    wanted = said.get("channel", 0)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    held = {number: s for s in recording["sources"] for number in s["channels"]}[wanted[0]]
    name, channel = held["source"], None
    if held["type"] == "command":
        name, channel = _decoded(f"{name.rstrip('| ')}|")
    if {step["name"] for step in recording.get("transforms") or ()} - {"Resample"}:
        skipped[_ALTERED] += 1
    elif not name or held["type"] not in ("file", "command"):
        skipped[f"from a Lhotse source of type {held['type']}" if name else _COMMAND] += 1
    else:
        if len(wanted) == 1 < len(held["channels"]):
            channel = held["channels"].index(wanted[0])
        source, start, seconds = _located(name, listing), said["start"], said["duration"]
        whole = channel is None and not start and seconds > recording["duration"] - _WHOLE_WITHIN
        segment = None if whole else Segment(source, start, seconds, channel)
        yield _recording(listing, said["id"], source, segment, said)


def _parquet(listing: Path, skipped: Skipped) -> Iterator[Recording]:
    """A shard with the audio inside it, or an audio folder's metadata."""
    with reading(listing, "a Parquet file"):
        shard = excerpts.parquet(listing)
        schema = shard.schema_arrow
        sounds = [f.name for f in schema if f.type.num_fields and "bytes: " in str(f.type)]
        column = "audio" if "audio" in sounds else next(iter(sounds), None)
        known = *manifest.SPEAKER_COLUMNS, *manifest.TEXT_COLUMNS, "gender", "split", "id"
        columns = [name for name in schema.names if name.lower() in (*known, "file_name")]
        if not column and "file_name" not in columns:
            skipped[".parquet with no audio"] += 1
            return
        for group in range(shard.num_row_groups):
            rows = shard.read_row_group(group, columns + [f"{column}.path"] * bool(column))
            for index, row in enumerate(rows.to_pylist()):
                about = {key.lower(): cell for key, cell in row.items()}
                if not isinstance(about.get("gender"), str):  # A class's number says nothing.
                    about["gender"] = ""
                if not column:
                    source = listing.parent / about["file_name"]
                    yield _recording(listing, source.stem, source, None, about)
                    continue
                stem = Path((row.get(column) or {}).get("path") or "").stem
                identifier = stem or str(about.get("id", f"{listing.stem}-{group}-{index}"))
                excerpt = Row(listing, column, group, index)
                yield _recording(listing, identifier, listing, excerpt, about)
