"""Recognises downloaded corpora from their layout, at any depth under a folder."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from wavlm2audio import audio
from wavlm2audio.corpus import manifest, tables, toolkits
from wavlm2audio.corpus.manifest import Recording, gender_of
from wavlm2audio.errors import InputError
from wavlm2audio.storage import folders

COMMON_VOICE, SIWIS = "common-voice", "siwis"
_FIRST = "test", "validation", "train", ""
# In this order, so that a clip which listeners validated is never taken as invalid.
_COMMON_VOICE_TABLES = ("validated", "train", "dev", "test", "other", "invalidated")


def recordings(
    source: Path, base: Path, skipped: folders.Skipped, avoided: Path | None = None
) -> Iterator[Recording]:
    """Everything listed or present. Where a path repeats, the first is right.

    Where no speaker is given, a clip's folder stands for one, under its path from `base`.
    """
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if manifest.is_manifest(source):
        yield from _manifest(source)
        return
    if source.is_file():
        if read := toolkits.reader_of(source):
            yield from _from_toolkits({source: read}, source, skipped, set())
        else:
            yield Recording(source, source.parent.name, source.parent.name)
        return

    @lru_cache(64)
    def split_of(folder: Path) -> str:
        """Beside a folder named train, those named as splits are splits."""
        if folder == source or source not in folder.parents:
            return ""
        if (own := manifest.SPLITS.get(folder.name.lower())) and folder.parent.is_dir():
            beside = {manifest.SPLITS.get(name.lower()) for name in os.listdir(folder.parent)}
            if "train" in beside and beside & {"validation", "test"}:
                return own
        return split_of(folder.parent)

    tree = list(folders.walk(source, skipped, avoided))
    listings = {path: read for place in tree for path, read in toolkits.listings(*place).items()}
    listed: set[str] = set()  # These files are not clips again, and least of all whole.
    yield from _from_toolkits(listings, source, skipped, listed)
    for folder, names in tree:
        suffixes = [
            folders.suffix_of(n) for n in names if not (listings and folder / n in listings)
        ]
        skipped.update(suffix for suffix in suffixes if suffix not in audio.SUFFIXES)
        speaker = folder.relative_to(base).as_posix()
        plain = (Recording(path, source.name, speaker) for path in _audio_in(folder))
        for found in (*(reader(folder) for reader in _READERS), plain):
            for each in found:
                if not listed or os.path.abspath(each.path) not in listed:
                    split = each.split or split_of(each.path.parent)
                    yield replace(each, speaker=each.speaker or speaker, split=split)


def _from_toolkits(
    listings: Mapping[Path, toolkits.Reader],
    source: Path,
    skipped: folders.Skipped,
    listed: set[str],
) -> Iterator[Recording]:
    """Adds the files that they read to `listed`. Held-out splits go first, and so keep a clip."""
    root = Path(os.path.abspath(source if source.is_dir() else source.parent))
    places = {path: Path(os.path.abspath(path)).relative_to(root) for path in listings}
    splits = {
        path: toolkits.split_named(place.name) or toolkits.split_named(str(place.parent))
        for path, place in places.items()
        if path != source
    }
    names: Counter[str] = Counter()
    for listing in sorted(listings, key=lambda path: _FIRST.index(splits.get(path, ""))):
        for found in listings[listing](listing, skipped):
            path, name = Path(os.path.abspath(found.path)), ""
            listed.add(str(path))
            speaker = found.speaker or (path.name if found.excerpt else path.parent.name)
            if found.excerpt or not path.is_relative_to(root):
                name = (places[listing].parent / found.identifier).as_posix()
                names[name] += 1
                name += f"-{names[name]}" * (names[name] > 1)
                name += ".wav" if found.excerpt else path.suffix
            excerpt = found.excerpt if path.is_file() else None
            path = excerpt.place() if excerpt else path
            split = found.split or splits.get(listing, "")
            yield replace(
                found, path=path, name=name, speaker=speaker, split=split, excerpt=excerpt
            )


def _audio_in(folder: Path) -> list[Path]:
    return folders.files_in(folder, audio.SUFFIXES)


def _text_of(path: Path) -> str:
    return " ".join(tables.lines(path)) if path.is_file() else ""


def _listed(folder: Path) -> Iterator[Recording]:
    return _manifest(folder / manifest.NAME) if (folder / manifest.NAME).is_file() else iter(())


def _manifest(table: Path) -> Iterator[Recording]:
    for _, found in manifest.read(table):
        yield replace(found, speaker=found.speaker or table.parent.name)


def _common_voice(folder: Path) -> Iterator[Recording]:
    # The first release has CSV tables, with no speakers, beside folders of the same names.
    for table in sorted(folder.glob("cv-*.csv")):
        refusal = "invalidated" if "invalid" in table.stem else ""
        for row in tables.read(table, ["filename"]):
            text, gender = row.get("text", ""), gender_of(row.get("gender", ""))
            yield Recording(
                folder / row["filename"], COMMON_VOICE, table.stem, text, gender, refusal
            )
    clips = folder / "clips"
    present = (
        {path.stem.lower(): path for path in folders.files_in(folder, [".tsv", ".csv"])}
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
                gender_of(row.get("gender", "")),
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
            Path(m[0])
            for line in tables.lines(listing)
            if (m := re.search(r"part\d+/[^/]+\.wav$", line))
        ]
    for name in listed:
        paths.setdefault(name.with_suffix(""), wavs / name.with_suffix(".wav"))
    for name, path in sorted(paths.items()):
        yield Recording(path, SIWIS, SIWIS, _text_of(texts / f"{name}.txt"), "f")


def _m_ailabs(book: Path) -> Iterator[Recording]:
    if not ((book / "metadata.csv").is_file() and (book / "wavs").is_dir()):
        return
    if tables.has_column(book / "metadata.csv", "file_name"):
        return
    above = [parent.name for parent in book.parents][:2]
    group = next((name for name in above if name in ("male", "female", "mix")), "")
    speaker = above[0] if group and above[0] != group else book.name
    corpus, gender = "m-ailabs" if group else book.name, gender_of(group.replace("mix", ""))
    for line in tables.lines(book / "metadata.csv"):
        name, *texts = (cell.strip() for cell in line.split("|"))
        if name and texts and name.lower() not in ("id", "file", "filename", "path"):
            path = book / "wavs" / f"{Path(name).name.removesuffix('.wav')}.wav"
            yield Recording(path, corpus, speaker, texts[0], gender)
    yield from (Recording(path, corpus, speaker, "", gender) for path in _audio_in(book / "wavs"))


def _spontaneous_speech(folder: Path) -> Iterator[Recording]:
    """Common Voice's other corpus, whose listeners can report a clip."""
    for table in sorted(folder.glob("ss-corpus-*.tsv")):
        reports = folder.glob("ss-reported-audios-*.tsv")
        rows = (row for each in reports for row in tables.read(each, ["audio_file"], quoted=False))
        reported = {row["audio_file"] for row in rows}
        for row in tables.read(table, ["audio_file"], quoted=False):
            yield Recording(
                folder / "audios" / Path(row["audio_file"]).name,
                COMMON_VOICE,
                row.get("client_id") or COMMON_VOICE,
                row.get("transcription", ""),
                gender_of(row.get("gender", "")),
                "reported" if row["audio_file"] in reported else "",
            )
        clips = _audio_in(folder / "audios") if (folder / "audios").is_dir() else ()
        yield from (Recording(path, COMMON_VOICE, "", refusal="unlisted") for path in clips)


def _librivox(chapter: Path) -> Iterator[Recording]:
    """LibriSpeech, LibriTTS and Multilingual LibriSpeech: speaker/chapter/speaker-chapter-n."""
    *_, speaker, number = ("", "", *chapter.absolute().parts)
    if not (speaker.isdigit() and number.isdigit()):
        return
    pattern, subset = f"{speaker}[-_]{number}[-_][0-9_]{{4,}}", chapter.absolute().parent.parent
    paths = {path.stem: path for path in _audio_in(chapter) if re.fullmatch(pattern, path.stem)}
    if (transcript := chapter / f"{speaker}-{number}.trans.txt").is_file():
        corpus, texts = "librispeech", _transcripts(transcript)
        paths = {name: chapter / f"{name}.flac" for name in texts}
        paths |= {path.stem: path for path in _audio_in(chapter)}
    elif subset.name == "audio":
        subset = subset.parent
        corpus, texts = "mls", _transcripts(subset / "transcripts.txt")
    else:
        corpus = "librispeech" if any("-" in name for name in paths) else "libritts"
        texts = {name: _text_of(chapter / f"{name}.normalized.txt") for name in paths}
    gender = _genders(subset.parent).get(speaker, "")
    for name, path in paths.items():
        yield Recording(path, corpus, speaker, texts.get(name, ""), gender)


def _vctk(folder: Path) -> Iterator[Recording]:
    if not re.fullmatch(r"[ps]\d{1,3}", speaker := folder.name):
        return
    top = folder.absolute().parent.parent
    gender = _genders(top).get(speaker.lstrip("p"), "")
    for path in _audio_in(folder):
        if match := re.fullmatch(rf"({speaker}_\d+)(_mic[12])?", path.stem):
            text = _text_of(top / "txt" / speaker / f"{match[1]}.txt")
            twice = match[2] == "_mic2" and path.with_stem(f"{match[1]}_mic1").exists()
            yield Recording(path, "vctk", speaker, text, gender, "second_microphone" * twice)


def _per_file(read: Callable[[Path], dict[str, str]]) -> Callable[[Path], dict[str, str]]:
    """Remembers the last table that was read, until it changes."""
    remembered = lru_cache(1)(lambda path, _: read(path))
    return lambda path: remembered(path, path.stat().st_mtime_ns) if path.exists() else {}


_transcripts = _per_file(tables.keyed)


@_per_file
def _genders(corpus: Path) -> dict[str, str]:
    """Each of these tables starts a row with the speaker, and has M or F soon after."""
    names = "SPEAKERS.TXT", "SPEAKERS.txt", "metainfo.txt", "speaker-info.txt"
    found = (corpus / name for name in names if (corpus / name).is_file())
    rows = (re.split(r"[\s|]+", line) for table in found for line in tables.lines(table))
    return {
        row[0].lstrip("p"): cell.lower() for row in rows for cell in row[1:3] if cell in ("M", "F")
    }


_READERS = (
    *(_listed, manifest.read_hub, _common_voice, _spontaneous_speech),
    *(_siwis, _m_ailabs, _librivox, _vctk),
)
