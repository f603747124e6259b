"""Recognises downloaded corpora from their layout, at any depth under a folder."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from wavlm2audio import audio, files
from wavlm2audio.corpus import manifest, tables
from wavlm2audio.errors import InputError

COMMON_VOICE, SIWIS = "common-voice", "siwis"
# In this order, so that a clip which listeners validated is never taken as invalid.
_COMMON_VOICE_TABLES = ("validated", "train", "dev", "test", "other", "invalidated")
_GENDERS = {
    **dict.fromkeys(("m", "male", "male_masculine", "man", "homme", "h"), "m"),
    **dict.fromkeys(("f", "female", "female_feminine", "woman", "femme"), "f"),
}


@dataclass(frozen=True, slots=True)
class Recording:
    path: Path
    corpus: str
    speaker: str
    text: str = ""
    gender: str = ""
    refusal: str = ""  # A reason for rejection that the corpus itself gives.


def recordings(source: Path, skip: Path) -> Iterator[Recording]:
    """Everything listed or present, outside `skip`. Where a path repeats, the first is right."""
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if manifest.is_manifest(source):
        yield from _manifest(source)
    elif source.is_file():
        yield Recording(source, source.parent.name, source.parent.name)
    else:
        for folder in files.folders(source, skip):
            for reader in (_listed, _common_voice, _siwis, _m_ailabs, _librispeech):
                yield from reader(folder)
            speaker = folder.relative_to(source.parent).as_posix()
            yield from (Recording(path, source.name, speaker) for path in _audio_in(folder))


def _audio_in(folder: Path) -> Iterator[Path]:
    return files.files_in(folder, audio.SUFFIXES)


def _gender(text: str) -> str:
    return _GENDERS.get(text.lower(), text.lower())


def _lines(path: Path) -> Iterator[str]:
    with tables.open_text(path) as file:
        yield from filter(None, map(str.strip, file))


def _listed(folder: Path) -> Iterator[Recording]:
    return _manifest(folder / manifest.NAME) if (folder / manifest.NAME).is_file() else iter(())


def _manifest(table: Path) -> Iterator[Recording]:
    for row in tables.read(table, ["path"]):
        clip = manifest.clip_of(row, table)
        yield Recording(
            clip.path,
            row.get("corpus") or row.get("source") or table.parent.name,
            clip.speaker or table.parent.name,
            row.get("text") or row.get("sentence", ""),
            _gender(row.get("gender", "")),
        )


def _common_voice(folder: Path) -> Iterator[Recording]:
    # The first release has CSV tables, with no speakers, beside folders of the same names.
    for table in sorted(folder.glob("cv-*.csv")):
        refusal = "invalidated" if "invalid" in table.stem else ""
        for row in tables.read(table, ["filename"]):
            text, gender = row.get("text", ""), _gender(row.get("gender", ""))
            yield Recording(
                folder / row["filename"], COMMON_VOICE, table.stem, text, gender, refusal
            )
    clips = folder / "clips"
    present = (
        {path.stem.lower(): path for path in files.files_in(folder, [".tsv", ".csv"])}
        if clips.is_dir()
        else {}
    )
    names = [name for name in _COMMON_VOICE_TABLES if name in present]
    for name in names:
        for row in tables.read(present[name], ["path"], quoted=False):
            if not row["path"]:
                raise InputError(f"{present[name]} has a row with no path: {list(row.values())}.")
            path = clips / Path(row["path"]).name
            yield Recording(
                path if path.suffix else path.with_suffix(".mp3"),
                COMMON_VOICE,
                row.get("client_id") or COMMON_VOICE,
                row.get("sentence", ""),
                _gender(row.get("gender", "")),
                "invalidated" if name == "invalidated" else "",
            )
    if names:  # With no speaker known, such a clip could put a test voice in the training split.
        yield from (
            Recording(path, COMMON_VOICE, "", refusal="unlisted") for path in _audio_in(clips)
        )


def _siwis(folder: Path) -> Iterator[Recording]:
    wavs, texts = folder / "wavs", folder / "text"
    parts = sorted(wavs.glob("part[0-9]*/"))
    if not parts:
        return
    paths = {path.relative_to(wavs).with_suffix(""): path for p in parts for path in _audio_in(p)}
    listed = [path.relative_to(texts) for path in texts.glob("part[0-9]*/[!.]*.txt")]
    for listing in folder.glob("lists/[!.]*.list"):
        listed += [
            Path(m[0]) for line in _lines(listing) if (m := re.search(r"part\d+/[^/]+\.wav$", line))
        ]
    for name in listed:
        paths.setdefault(name.with_suffix(""), wavs / name.with_suffix(".wav"))
    for name, path in sorted(paths.items()):
        transcript = texts / f"{name}.txt"
        text = " ".join(_lines(transcript)) if transcript.is_file() else ""
        yield Recording(path, SIWIS, SIWIS, text, "f")


def _m_ailabs(book: Path) -> Iterator[Recording]:
    if not ((book / "metadata.csv").is_file() and (book / "wavs").is_dir()):
        return
    above = [parent.name for parent in book.parents][:2]
    group = next((name for name in above if name in ("male", "female", "mix")), "")
    speaker = above[0] if group and above[0] != group else book.name
    corpus, gender = "m-ailabs" if group else book.name, _GENDERS.get(group, "")
    for line in _lines(book / "metadata.csv"):
        name, *texts = (cell.strip() for cell in line.split("|"))
        if name and texts and name.lower() not in ("id", "file", "filename", "path"):
            path = book / "wavs" / f"{Path(name).name.removesuffix('.wav')}.wav"
            yield Recording(path, corpus, speaker, texts[0], gender)
    yield from (Recording(path, corpus, speaker, "", gender) for path in _audio_in(book / "wavs"))


def _librispeech(chapter: Path) -> Iterator[Recording]:
    transcript = chapter / f"{chapter.parent.name}-{chapter.name}.trans.txt"
    if not os.path.isfile(transcript):
        return
    speaker = chapter.parent.name
    gender = _librispeech_genders(chapter.parent.parent.parent / "SPEAKERS.TXT").get(speaker, "")
    texts = dict(line.partition(" ")[::2] for line in _lines(transcript))
    paths = {name: chapter / f"{name}.flac" for name in texts} | {
        p.stem: p for p in _audio_in(chapter)
    }
    for name, path in paths.items():
        yield Recording(path, "librispeech", speaker, texts.get(name, ""), gender)


@lru_cache(4)
def _librispeech_genders(table: Path) -> dict[str, str]:
    rows = (line.split("|") for line in _lines(table)) if table.is_file() else ()
    return {row[0].strip(): _gender(row[1].strip()) for row in rows if len(row) > 1}
