"""Corpora as they are downloaded, and as they change between runs of clean."""

import json
import random
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from support import RATE, fail, succeed
from test_corpus import put, reasons, rows

from wavlm2audio import audio
from wavlm2audio.corpus import checks
from wavlm2audio.corpus.clean import clean
from wavlm2audio.corpus.clips import hold_out, read_clips
from wavlm2audio.corpus.ledger import Ledger
from wavlm2audio.corpus.review import Review
from wavlm2audio.corpus.splits import Splitting
from wavlm2audio.corpus.steps import Thresholds

LENIENT = Thresholds(min_seconds=0.5, min_snr=-20, max_silence=1)


@pytest.fixture
def clip(speech):
    return speech[: 2 * RATE]


@pytest.mark.parametrize("seed", range(6))
def test_no_change_of_sources_loses_a_clip_or_moves_a_speaker(seed, speech, tmp_path):
    """A recording's length names it, and every fifth one is too short."""
    draw, source, output = random.Random(seed), tmp_path / "in", tmp_path / "out"
    numbers, split_of, ever_kept = iter(range(999)), {}, set()

    def record(path):
        number = next(numbers)
        put(path, speech[: (9000 if number % 5 else 3000) + 16 * number])

    def anywhere():
        return source / f"speaker{draw.randrange(12)}/{draw.randrange(3)}.wav"

    for speaker in range(6):
        record(source / f"speaker{speaker}/kept.flac")
    for _ in range(10):
        for action in draw.choices(
            ["add", "move", "swap", "replace", "remove"], [4, 2, 1, 1, 1], k=4
        ):
            present, place = sorted(source.rglob("*.wav")), anywhere()
            place.parent.mkdir(exist_ok=True)
            if action == "add" or len(present) < 2:
                record(place)
                continue
            one, other = draw.sample(present, 2)
            if action == "swap":
                spare = one.rename(tmp_path / "spare")
                other.rename(one)
                spare.rename(other)
            elif action == "move":
                one.replace(place)
            elif action == "replace":
                record(one)
            else:
                one.unlink()
        clean([source], output, LENIENT, Splitting(validation=0.2, test=0.2))
        kept, rejected = rows(output), rows(output, "rejected.tsv")
        listed = {row["original"]: row for row in kept + rejected}
        assert len(listed) == len(kept + rejected)
        for path in source.rglob("*.*"):
            seconds = float(listed[str(path)]["seconds"])
            assert seconds == pytest.approx(audio.duration(path), abs=6e-4)
        for row in kept:
            length = len(audio.read(output / row["path"]))
            assert length / RATE == pytest.approx(float(row["seconds"]), abs=6e-4)
            assert split_of.setdefault(row["speaker"], row["split"]) == row["split"]
            ever_kept.add(length)
        assert {len(audio.read(path)) for path in output.rglob("*.flac")} == ever_kept
    assert set(split_of.values()) == {"train", "validation", "test"}


def test_two_days_with_the_same_names_are_both_kept(speech, tmp_path):
    for day, part in (("day1", speech[:RATE]), ("day2", speech[RATE : 2 * RATE])):
        put(tmp_path / day / "wavs/001.wav", part)
        clean([tmp_path / day / "wavs"], tmp_path / "out", LENIENT)
        shutil.rmtree(tmp_path / day)
    first, second = (audio.read(tmp_path / "out" / row["path"]) for row in rows(tmp_path / "out"))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.5


def test_a_verdict_follows_a_move_and_not_a_replacement(speech, tmp_path):
    output = tmp_path / "out"
    put(tmp_path / "in/a.wav", speech[:RATE])
    clean([tmp_path / "in"], output, LENIENT)
    with Ledger.open(output) as ledger:
        Review(ledger).judge(*Review(ledger).sample, "reject")
    (tmp_path / "in/a.wav").rename(tmp_path / "in/b.wav")
    clean([tmp_path / "in"], output, LENIENT)
    assert reasons(output) == {"b.wav": "review"}
    put(tmp_path / "in/b.wav", speech[RATE : 2 * RATE])
    assert "replaced/" in " ".join(clean([tmp_path / "in"], output, LENIENT).advice)
    assert (reasons(output), len(rows(output))) == ({}, 1)


def test_a_threshold_moves_no_speaker(speech, tmp_path):
    for index in range(20):
        put(tmp_path / f"in/{index}/a.wav", speech[: RATE + 1600 * index])
    splits = defaultdict(set)
    for least in (1, 1.5, 2, 1):
        limits = Thresholds(min_seconds=least, min_snr=0)
        clean([tmp_path / "in"], tmp_path / "out", limits, Splitting(validation=0.2, test=0.2))
        for row in rows(tmp_path / "out"):
            splits[row["speaker"]].add(row["split"])
    assert [len(each) for each in splits.values()] == [1] * 20


def test_every_command_finds_the_true_speakers(clip, tmp_path):
    source = tmp_path / "in"
    for name in (
        "LibriTTS/dev-clean/84/12/84_12_000007_000001.wav",
        "LibriTTS/dev-clean/84/13/84_13_000001_000000.wav",
        "mls_french/train/audio/10/5/10_5_000000.opus",
        "mls_french/train/audio/10/6/10_6_000000.opus",
        "LibriSpeech/dev-clean/7/1/7-1-0000.flac",
        "VCTK/wav48_silence_trimmed/p225/p225_001_mic1.flac",
        "VCTK/wav48_silence_trimmed/p225/p225_001_mic2.flac",
        "VCTK/wav48_silence_trimmed/p225/p225_002_mic2.flac",
        *(f"sps/audios/spontaneous-speech-fr-{number}.mp3" for number in (1, 2, 3)),
    ):
        put(source / name, clip)
    for name, text in {
        "LibriTTS/dev-clean/84/12/84_12_000007_000001.normalized.txt": "Go on.",
        "LibriTTS/SPEAKERS.txt": ";ID |SEX\n84   | F | dev-clean\n",
        "mls_french/train/transcripts.txt": "10_5_000000\tallons y\n",
        "mls_french/metainfo.txt": " SPEAKER | GENDER | PARTITION\n 10 |   M    |  train\n",
        "VCTK/txt/p225/p225_001.txt": "Please call.\n",
        "VCTK/speaker-info.txt": "ID  AGE  GENDER\np225  23  F    English\n",
        "sps/ss-corpus-fr.tsv": "client_id\taudio_file\ttranscription\tgender\n"
        + "".join(f'c{n}\tspontaneous-speech-fr-{n}.mp3\t"Euh\tfemale\n' for n in (1, 2, 3)),
        "sps/ss-reported-audios-fr.tsv": "audio_id\taudio_file\n3\tspontaneous-speech-fr-3.mp3\n",
    }.items():
        put(source / name, text)
    clean([source], tmp_path / "out")
    kept = rows(tmp_path / "out")
    assert {(r["corpus"], r["speaker"], r["gender"], r["text"]) for r in kept} == {
        *(("libritts", "84", "f", text) for text in ("Go on.", "")),
        *(("mls", "10", "m", text) for text in ("allons y", "")),
        *(("vctk", "p225", "f", text) for text in ("Please call.", "")),
        *(("common-voice", speaker, "f", '"Euh') for speaker in ("c1", "c2")),
        ("librispeech", "7", "", ""),
    }
    assert reasons(tmp_path / "out") == {
        "p225_001_mic2.flac": "second_microphone",
        "spontaneous-speech-fr-3.mp3": "reported",
    }
    assert [float(row["seconds"]) for row in rows(tmp_path / "out", "rejected.tsv")] == (
        pytest.approx([2, 2], abs=0.1)
    )
    used, held = hold_out(read_clips(source), 9, 0)
    assert {(str(c.path), c.speaker) for c in used + held} == {
        (row["original"], row["speaker"]) for row in kept
    }


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_hub_folder_keeps_its_splits_and_metadata(form, clip, tmp_path):
    names = [f"{split}/{index}.wav" for split in ("train", "test") for index in range(3)]
    for name in names:
        put(tmp_path / "in" / name, clip)
    if form == "csv":
        lines = (f'{name},"Oui, {name}",calme,{name[-5]}' for name in names)
        put(
            tmp_path / "in/metadata.csv",
            "\n".join(["file_name,transcription,mood,speaker_id", *lines]),
        )
    for name in names if form == "jsonl" else ():
        row = {
            "file_name": name[-5:],
            "text": f"Oui, {name}",
            "mood": "calme",
            "speaker_id": int(name[-5]),
        }
        with (tmp_path / "in" / name).with_name("metadata.jsonl").open("a") as file:
            print(json.dumps(row), file=file)
    clean([tmp_path / "in"], tmp_path / "out")
    for row in rows(tmp_path / "out"):
        name = names.pop(names.index(Path(row["original"]).relative_to(tmp_path / "in").as_posix()))
        found = [row[column] for column in ("split", "text", "mood", "speaker")]
        assert found == [name[:-6], f"Oui, {name}", "calme", name[-5]]
    assert not names
    assert {c.split for part in hold_out(read_clips(tmp_path / "in"), 1, 0) for c in part} == {
        "train"
    }


def test_nothing_kept_is_a_failure(clip, tmp_path):
    put(tmp_path / "in/a.wav", clip)
    put(tmp_path / "in/notes.doc", "a a.wav\n")
    assert "Skipped: 1 .doc" in succeed("clean", tmp_path / "in", "-o", tmp_path / "out").out
    assert "Nothing was kept" in fail("clean", tmp_path / "in/notes.doc", "-o", tmp_path / "out")


@pytest.mark.parametrize("total", ["Total\t2\t", "\t\tTOTAL:", "Total général\t2\t"])
def test_a_total_row_is_no_clip(total, tmp_path):
    columns = ["path\tseconds\tspeaker", "a.wav\t2\tTotal", total]
    put(tmp_path / "manifest.tsv", "\n".join(columns))
    assert [clip.name for clip in read_clips(tmp_path)] == ["a.wav"]


@pytest.mark.parametrize("hertz", [100, 440, 1000, 3137])
def test_a_tone_is_clipped_only_if_it_is(hertz):
    tone = np.sin(2 * np.pi * hertz * np.arange(44_100) / 44_100)[None].astype(np.float32)
    assert checks.clipped_share(tone) == 0
    assert checks.clipped_share(tone.clip(-0.7, 0.7)) > 0.1


def test_a_rejected_segment_is_listed(speech, tmp_path):
    put(tmp_path / "in/a.wav", np.concatenate([speech, np.zeros(14 * RATE, np.float32), speech]))
    clean([tmp_path / "in"], tmp_path / "out", Thresholds(max_seconds=6, segment=True))
    kept, rejected = rows(tmp_path / "out"), rows(tmp_path / "out", "rejected.tsv")
    assert kept
    assert {row["reason"] for row in rejected} == {"silence"}
    segments = sorted((float(row["start"]), float(row["seconds"])) for row in kept + rejected)
    ends = np.cumsum([seconds for _, seconds in segments])
    assert [start for start, _ in segments[1:]] == pytest.approx(ends[:-1], abs=0.01)
    assert ends[-1] == pytest.approx(14 + 2 * len(speech) / RATE, abs=0.01)


def test_an_edited_manifest_is_not_lost(clip, tmp_path):
    put(tmp_path / "in/a.wav", clip)
    for _ in range(2):
        clean([tmp_path / "in"], tmp_path / "out")
    put(tmp_path / "out/manifest.tsv", "mine")
    clean([tmp_path / "in"], tmp_path / "out")
    assert [path.read_text() for path in tmp_path.glob("out/*-*.tsv")] == ["mine"]
    assert len(rows(tmp_path / "out")) == 1
