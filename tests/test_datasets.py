"""Datasets as toolkits keep them. Each is written here from its format's public description."""

import gzip
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from support import RATE, fail, relative_error, succeed

from wavlm2audio import InputError, audio, evaluate
from wavlm2audio.corpus import tables
from wavlm2audio.corpus.clean import clean
from wavlm2audio.corpus.clips import read_clips
from wavlm2audio.corpus.steps import Thresholds

# Each utterance's split, speaker, start and end, in one recording.
SAID = {
    "u1": ("train", "ann", 0, 1.5),
    "u2": ("train", "bob", 1.5, 3),
    "u3": ("test", "cy", 3, 4.5),
}


def lines(path, entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "".join(f"{e if isinstance(e, str) else json.dumps(e)}\n" for e in entries)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


def kaldi(root, split, said):
    folder = root / f"data/{split}_clean"
    lines(folder / "wav.scp", ["rec flac -c -d -s audio/rec.flac |"])
    lines(folder / "segments", [f"{u} rec {start} {end}" for u, _, start, end in said])
    lines(folder / "utt2spk", [f"{u}\t{speaker}" for u, speaker, *_ in said])
    lines(folder / "text", [f"{u} ça dit {u}" for u, *_ in said])


def lhotse_recording(root):
    source = {"type": "file", "channels": [0], "source": str(root / "audio/rec.flac")}
    return {"id": "rec", "sources": [source], "sampling_rate": RATE, "duration": 4.5}


def supervision(u, speaker, start, end):
    times = {"start": start, "duration": end - start, "channel": 0}
    return {"id": u, "recording_id": "rec", **times, "text": f"ça dit {u}", "speaker": speaker}


def lhotse(root, split, said):
    lines(root / f"m/x_recordings_{split}.jsonl.gz", [lhotse_recording(root)])
    lines(root / f"m/x_supervisions_{split}.jsonl.gz", [supervision(*each) for each in said])


def cuts(root, split, said):
    lhotse(root, split, said)
    offset = said[0][2]
    inner = [supervision(u, s, start - offset, end - offset) for u, s, start, end in said]
    cut = {"id": "c", "start": offset, "duration": 3, "channel": 0, "supervisions": inner}
    faster = lhotse_recording(root) | {"transforms": [{"name": "Speed", "kwargs": {"factor": 1.1}}]}
    both = [cut | {"recording": r, "type": "MonoCut"} for r in (faster, lhotse_recording(root))]
    lines(root / f"m/cuts_{split}.jsonl.gz", both)


def nemo(root, split, said):
    entries = [
        {"audio_filepath": "audio/rec.flac", "offset": start, "duration": end - start}
        | {"text": f"ça dit {u}", "speaker": speaker}
        for u, speaker, start, end in said
    ]
    entries = [{key: value for key, value in entry.items() if value} for entry in entries]
    lines(root / f"{split}_manifest.json", ["", *entries])


def parquet(root, split, said):
    samples, rows = audio.read(root / "audio/rec.flac"), []
    for u, speaker, start, end in said:
        audio.write(clip := root / "clip.flac", samples[int(start * RATE) : int(end * RATE)])
        sound = {"bytes": clip.read_bytes(), "path": f"{u}.flac"}
        rows.append({"audio": sound, "Sentence": f"ça dit {u}", "speaker_id": speaker})
        clip.unlink()
    (root / "data").mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), root / f"data/{split}-00000-of-00001.parquet", 1)
    if split == "test":
        (root / "audio/rec.flac").unlink()


def dataset(write, root, speech):
    audio.write(root / "audio/rec.flac", np.resize(speech, int(4.5 * RATE)))
    for split in ("train", "test"):
        write(root, split, [(u, *rest) for u, (own, *rest) in SAID.items() if own == split])
    return root


@pytest.mark.parametrize("write", [kaldi, lhotse, cuts, nemo, parquet])
def test_each_layout_gives_the_same_clips(write, speech, tmp_path):
    root, whole = dataset(write, tmp_path / "set", speech), np.resize(speech, 5 * RATE)
    clips = sorted(read_clips(root), key=lambda clip: clip.text)
    assert [(c.text, c.split, c.speaker) for c in clips] == [
        (f"ça dit {u}", split, speaker) for u, (split, speaker, *_) in SAID.items()
    ]
    for clip, (_, _, start, end) in zip(clips, SAID.values(), strict=True):
        wanted = whole[int(start * RATE) : int(end * RATE)]
        assert relative_error(clip.read(), wanted) < 1e-3
        assert relative_error(clip.read(0.5, 0.25), wanted[8000:12_000]) < 1e-3
        assert relative_error(audio.read(clip.path), wanted) < 1e-3

    for _ in range(2):
        clean([root], tmp_path / "out", Thresholds(min_snr=0, max_silence=1))
        os.utime(clips[0].source)
    rows = tables.read(tmp_path / "out/manifest.tsv", ["path"])
    assert sorted((row["speaker"], row["split"]) for row in rows) == [
        (speaker, split) for split, speaker, *_ in SAID.values()
    ]


def test_segments_go_through_every_command(speech, tiny_recipes, tmp_path):
    folder = dataset(kaldi, tmp_path, speech) / "data/train_clean"
    succeed("reconstruct", folder, "-o", tmp_path / "made")
    assert sorted(path.name for path in (tmp_path / "made").glob("*.wav")) == ["u1.wav", "u2.wav"]
    assert (
        "2 of 2 files were already done"
        in succeed("reconstruct", folder, "-o", tmp_path / "made").err
    )
    assert evaluate(folder, tmp_path / "made", measures="stoi").mean["stoi"] > 0.9
    succeed("encode", folder, "-o", features := tmp_path / "features", "--bare")
    options = "--data", tmp_path / "data", "--features", features, "--frame-rate", 50
    succeed("train", tiny_recipes["fast"], *options, "-o", tmp_path / "run")


@pytest.mark.parametrize(
    "command", ["touch {}/ran |", "sox {}/a.wav -t wav - speed 0.9 |", "cat {}/a.wav; touch ran |"]
)
def test_a_command_is_never_run_nor_guessed_at(command, speech, tmp_path):
    audio.write(tmp_path / "a.wav", speech)
    lines(tmp_path / "kaldi/wav.scp", [f"a {command.format(tmp_path)}"])
    assert "a command, which is never run" in fail(
        "encode", tmp_path / "kaldi", "-o", tmp_path / "o"
    )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "command",
    ["sph2pipe -f wav -p -c 2 {}", "ffmpeg -threads 1 -i {} -map_channel 0.0.1 -f wav pipe:1"],
)
def test_one_side_of_a_call_and_names_that_would_escape(command, speech, tmp_path):
    soundfile.write(tmp_path / "call.wav", np.stack([speech[::-1], speech], 1), RATE)
    lines(tmp_path / "k/wav.scp", [f"../../b {command.format(tmp_path / 'call.wav')} |"])
    (clip,) = read_clips(tmp_path / "k")
    assert "/" not in clip.name
    assert relative_error(clip.read(), speech) < 1e-3
    lines(tmp_path / "k/segments", ["u absent 0 1"])
    with pytest.raises(InputError, match="at u: not a Kaldi folder"):
        read_clips(tmp_path / "k")


def test_whole_files_keep_their_paths_beside_a_manifest(speech, tmp_path):
    for name in ("a/1.wav", "a/2.wav"):
        audio.write(tmp_path / name, speech)
    entry = {"audio_filepath": "a/1.wav", "offset": 0, "duration": len(speech) / RATE, "text": "un"}
    lines(tmp_path / "all.json", [entry])
    assert [(c.name, c.text) for c in read_clips(tmp_path)] == [("a/1.wav", "un"), ("a/2.wav", "")]


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".opus", ".m4a"])
def test_a_part_of_a_file_is_cut_to_the_sample(suffix, speech, tmp_path):
    audio.write(path := tmp_path / f"a{suffix}", np.tile(speech, 2))
    whole = audio.read(path)
    for start in (0.25, 1.0625, 6.5):
        part = audio.read(path, start, 1.5)
        assert len(part) == 24_000
        assert relative_error(part[99:-99], whole[int(start * RATE) :][99 : 24_000 - 99]) < 0.02
