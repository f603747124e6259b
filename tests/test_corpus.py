import csv
import os
import shutil
import signal

import numpy as np
import psutil
import pytest
import soundfile
import soxr
from support import RATE, fail, run, started, succeed, wait_until, with_noise

from wavlm2audio import InputError, audio
from wavlm2audio.corpus import checks, tables
from wavlm2audio.corpus.clean import clean
from wavlm2audio.corpus.clips import read_clips
from wavlm2audio.corpus.splits import Splitting
from wavlm2audio.corpus.steps import Thresholds

MARKUP = '<img src=x onerror="document.title=1">'


def rows(folder, name="manifest.tsv"):
    with (folder / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def reasons(folder):
    return {
        os.path.basename(row["original"]): row["reason"] for row in rows(folder, "rejected.tsv")
    }


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8", newline="")
    else:
        audio.write(path, content)


@pytest.fixture
def clip(speech):
    return speech[: 2 * RATE]


def common_voice(folder, speech, sentences):
    lines = ["client_id\tpath\tsentence\tgender"]
    for index, sentence in enumerate(sentences):
        put(folder / f"clips/{index}.mp3", speech[: 24_000 + 900 * index])
        gender = ("male_masculine", "female")[index % 2]
        lines.append(f"voice{index // 2}\t{index}.mp3\t{sentence}\t{gender}")
    put(folder / "validated.tsv", "\n".join(lines) + "\n")
    return lines


def test_each_layout_gives_its_speaker_text_and_gender(clip, tmp_path):
    source = tmp_path / "downloads"
    for name in (
        "siwis/wavs/part1/s.wav",
        "fr_FR/by_book/male/bernard/book/wavs/b.wav",
        "fr_FR/female/ezwa/book/wavs/e.wav",
        "LibriSpeech/dev/84/12/84-12-0.flac",
        "cv1/cv-valid-dev/old.mp3",
        "cv2/clips/bare.mp3",
        "own/anna/a.m4a",
    ):
        put(source / name, clip)
    put(source / "siwis/text/part1/s.txt", "Où ça ?\n")
    put(source / "fr_FR/by_book/male/bernard/book/metadata.csv", 'b|"Oui|"Oui\n\ngone|Non|Non\n')
    put(source / "fr_FR/female/ezwa/book/metadata.csv", "e|Peut-être|Peut-être\r\n")
    put(source / "LibriSpeech/dev/84/12/84-12.trans.txt", "84-12-0 GO ON\n")
    put(source / "LibriSpeech/SPEAKERS.TXT", ";ID |SEX\n84   | F | dev\n")
    put(source / "cv1/cv-valid-dev.csv", 'filename,text,gender\ncv-valid-dev/old.mp3,"a, b",male\n')
    put(source / "cv2/validated.tsv", "client_id\tpath\tsentence\tgender\nx\tbare\tHé\t\n")
    succeed("clean", source, "-o", tmp_path / "out")
    assert {
        (r["corpus"], r["speaker"], r["text"], r["gender"]) for r in rows(tmp_path / "out")
    } == {
        ("siwis", "siwis", "Où ça ?", "f"),
        ("m-ailabs", "bernard", '"Oui', "m"),
        ("m-ailabs", "ezwa", "Peut-être", "f"),
        ("librispeech", "84", "GO ON", "f"),
        ("common-voice", "cv-valid-dev", "a, b", "m"),
        ("common-voice", "x", "Hé", ""),
        ("downloads", "downloads/own/anna", "", ""),
    }
    assert reasons(tmp_path / "out") == {"gone.wav": "missing"}


def test_planted_faults_are_each_found(shared, tmp_path):
    source = tmp_path / "siwis"
    paths = sorted((shared / "speech/test/siwis/wavs/part1").iterdir())
    for path in paths:
        put(source / "wavs/part1" / path.name, audio.read(path))
    x = audio.read(paths[0])
    planted = {
        "too_short": x[8000:16_000],
        "too_long": np.resize(x, 21 * RATE),
        "silence": np.concatenate(
            [x, 1e-4 * np.random.default_rng(0).standard_normal(2 * len(x), np.float32)]
        ),
        "clipped": (x / np.abs(x).max() * 3).clip(-1, 1) * 0.2,
        "noisy": with_noise(x, 10),
    }
    for reason, samples in planted.items():
        put(source / f"wavs/part1/{reason}.wav", samples)
    put(source / "text/part1/missing.txt", "Absent")
    clean([source], tmp_path / "out")
    assert reasons(tmp_path / "out") == {
        f"{reason}.wav": reason for reason in [*planted, "missing"]
    }
    assert len(rows(tmp_path / "out")) == 12


def test_real_common_voice_is_accounted_for(shared, tmp_path):
    clean([shared / "speech/test/common-voice"], tmp_path)
    found = rows(tmp_path) + rows(tmp_path, "rejected.tsv")
    assert len({row["original"] for row in found}) == len(found) == 50
    assert len({row["speaker"] for row in found}) == 38
    assert all(row["text"] for row in found)


@pytest.mark.parametrize("snr", [0, 10, 20, 30])
def test_the_noise_estimate_follows_known_mixtures(snr, speech):
    noisy = with_noise(speech, snr)
    assert checks.signal_to_noise(noisy) == pytest.approx(snr, abs=2)
    # Padding lowers the clip's mean power, and must not hide its noise.
    assert checks.signal_to_noise(np.pad(noisy, RATE)) == pytest.approx(snr, abs=2)


@pytest.mark.parametrize("gain", [1, 0.3, 0.02])
def test_clipping_is_found_at_any_level_before_resampling(gain, speech, tmp_path):
    high = soxr.resample(speech, RATE, 44_100)
    ceiling = np.quantile(np.abs(high), 0.99)
    soundfile.write(
        tmp_path / "clipped.wav",
        np.outer(high.clip(-ceiling, ceiling) / ceiling * gain, [0, 1]),
        44_100,
    )
    soundfile.write(tmp_path / "fine.wav", high * gain, 44_100)
    clean([tmp_path / "clipped.wav", tmp_path / "fine.wav"], tmp_path / "out")
    assert reasons(tmp_path / "out") == {"clipped.wav": "clipped"}
    (kept,) = read_clips(tmp_path / "out")
    assert soundfile.info(kept.path).samplerate == RATE
    assert np.abs(audio.read(kept.path)).max() == pytest.approx(0.95, abs=1e-3)


def test_long_recordings_are_dropped_or_cut_at_pauses(speech, tmp_path):
    sentence = np.pad(speech, (0, RATE // 2))
    put(tmp_path / "in/talk.wav", np.tile(sentence, 9))
    assert "--segment" in run("clean", tmp_path / "in", "-o", tmp_path / "out").out
    assert reasons(tmp_path / "out") == {"talk.wav": "too_long"}
    succeed("clean", tmp_path / "in", "-o", tmp_path / "out", "--segment")
    kept = rows(tmp_path / "out")
    assert not reasons(tmp_path / "out")
    assert sum(float(row["seconds"]) for row in kept) == pytest.approx(
        9 * len(sentence) / RATE, abs=0.01
    )
    assert all(float(row["start"]) * RATE % len(sentence) > len(speech) for row in kept[1:])


def test_quotes_formulas_and_markup_stay_text(speech, tmp_path):
    sentences = ['"Il dit', "=1+1", "'=x", MARKUP, "- Oui", "Fin"]
    common_voice(tmp_path / "cv", speech, sentences)
    put(tmp_path / "cv/clips/3.mp3", "not audio")
    clean([tmp_path / "cv"], tmp_path / "out")
    assert reasons(tmp_path / "out") == {"3.mp3": "unreadable"}
    assert not any(row["text"][0] in "=-" for row in rows(tmp_path / "out"))
    assert [
        row["text"] for row in tables.read(tmp_path / "out/manifest.tsv", ["path"])
    ] == sentences[:3] + sentences[4:]
    assert "<img src=x" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    "resave",
    [
        lambda lines: "\ufeff" + "\r\n".join(lines),
        "\n\n\t\t\t\n".join,
        lambda lines: "\n".join("\t".join(line.split("\t")[::-1]) for line in lines),
        lambda lines: "Export du lundi\n\n" + "\n".join([lines[0].upper(), *lines[1:]]),
        lambda lines: "\n".join(lines).replace("\t", ";"),
    ],
    ids=["bom-crlf", "empty-rows", "reordered", "title", "semicolons"],
)
def test_a_resaved_table_gives_the_same_result(resave, speech, tmp_path):
    lines = common_voice(tmp_path / "cv", speech, ["Un, deux", "Été", "Trois"])
    clean([tmp_path / "cv"], tmp_path / "clean")
    put(tmp_path / "cv/validated.tsv", resave(lines))
    clean([tmp_path / "cv"], tmp_path / "resaved")
    assert rows(tmp_path / "resaved") == rows(tmp_path / "clean")


def test_splits_are_seeded_and_keep_speakers_apart(speech, clip, tmp_path):
    common_voice(tmp_path / "cv", speech, ["Oui"] * 24)
    for index in range(4):
        put(tmp_path / f"siwis/wavs/part1/{index}.wav", clip)

    def split(sources, **options):
        clean([tmp_path / name for name in sources], tmp_path / "out", None, Splitting(**options))
        return rows(tmp_path / "out")

    first = split(["cv"], test=0.2)
    assert {row["split"] for row in first} == {"train", "validation", "test"}
    assert len({(row["speaker"], row["split"]) for row in first}) == 12
    assert split(["cv"], test=0.2, seed=1) != first == split(["cv"], test=0.2)

    paper = split(["cv", "siwis"], scheme="paper", test_clips=6)
    assert {row["split"] for row in paper if row["corpus"] == "siwis"} == {"train", "validation"}
    test = [row for row in paper if row["split"] == "test"]
    assert sorted(row["gender"] for row in test) == list("fffmmm")
    assert sorted(int(os.path.basename(row["original"])[:-4]) // 8 for row in test) == [
        0,
        0,
        1,
        1,
        2,
        2,
    ]


def test_a_killed_run_continues_without_redoing_clips(speech, tmp_path):
    put(tmp_path / "in/0.flac", speech)
    for index in range(1, 600):
        os.link(tmp_path / "in/0.flac", tmp_path / f"in/{index}.flac")
    output = tmp_path / "out"
    with started("clean", tmp_path / "in", "-o", output, start_new_session=True) as process:
        wait_until(lambda: len(list(output.rglob("*.flac"))) > 300, process)
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGKILL)
    psutil.wait_procs(workers, 3)  # A dying worker still holds its unfinished file.
    first = output / "clips/in/0.flac"
    written = first.stat().st_mtime_ns
    clean([tmp_path / "in"], output)
    assert first.stat().st_mtime_ns == written
    assert len(rows(output)) == len(list((output / "clips/in").iterdir())) == 600


def test_folders_can_move_and_nothing_is_lost(corpus, tmp_path):
    source = shutil.copytree(corpus, tmp_path / "a/voices")
    limits = Thresholds(min_snr=0)
    clean([source], tmp_path / "out", limits)
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    clean([(tmp_path / "a").rename(tmp_path / "b") / "voices"], moved, limits)
    assert [clip.path.is_file() for clip in read_clips(moved)] == [True] * 12
    assert "not empty" in fail("clean", corpus, "-o", tmp_path / "b")
    assert "in the output folder" in fail("clean", moved, "-o", moved)


def test_a_manifest_cannot_write_outside_the_output(clip, tmp_path):
    put(tmp_path / "far/a.wav", clip)
    put(tmp_path / "x/y/z/manifest.tsv", "path\n../../../far/a.wav\n")
    clean([tmp_path / "x/y/z"], tmp_path / "out")
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.flac")] == ["out"]


@pytest.mark.parametrize("seconds", ["NaN", "inf", "-1", "1e12", "n/a"])
def test_an_impossible_length_in_a_manifest_is_named(seconds, tmp_path):
    (table := tmp_path / "manifest.tsv").write_text(f"path\tseconds\na.wav\t{seconds}\n")
    assert f"a length of '{seconds}'" in fail("clean", table, "-o", tmp_path / "out")


def test_an_unbalanced_quote_in_a_manifest_is_named(tmp_path):
    put(tmp_path / "m.tsv", 'path\ttext\na.wav\t"open\nb.wav\tnext\n')
    with pytest.raises(InputError, match="cannot be read as a table"):
        read_clips(tmp_path / "m.tsv")
