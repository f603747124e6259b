import csv
import json
import os
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pesq
import pytest
import soundfile
import soxr
import torch
from scipy import stats
from support import RATE, browser_page, fail, log_of, stoi, succeed, with_noise

from wavlm2audio import audio, demo_clip, evaluate
from wavlm2audio.corpus.clips import Clip
from wavlm2audio.dsp.waveform import resample
from wavlm2audio.evaluation import cepstrum, inputs, perceptual, pitch, pretrained, scoring
from wavlm2audio.evaluation.results import Mean


def voice(hertz):
    phase = 2 * np.pi * np.cumsum(hertz) / RATE
    return (0.1 * sum(np.sin(k * phase) / k for k in range(1, 15))).astype(np.float32)


@pytest.fixture
def scored(tmp_path):
    def go(reference, estimate, **options):
        for name, samples in (("a.wav", reference), ("b.wav", estimate)):
            soundfile.write(tmp_path / name, samples, RATE, "FLOAT")
        return evaluate(tmp_path / "a.wav", tmp_path / "b.wav", **options)

    return go


def test_a_folder_against_itself_is_perfect(corpus):
    mean = evaluate(corpus / "voice2", corpus / "voice2").mean
    perfect = {
        "mcd": 0,
        "f0_rmse": 0,
        "f0_corr": 1,
        "vuv_f1": 1,
        "mel_l1": 0,
        "pesq": 4.644,
        "stoi": 1,
    }
    assert mean == pytest.approx(perfect, abs=1e-3)


def test_pesq_and_stoi_are_the_packages_and_runs_repeat(scored, speech):
    noisy = with_noise(speech, 25)
    mean = scored(speech, noisy).mean
    assert mean["pesq"] == pytest.approx(pesq.pesq(RATE, speech, noisy, "wb"), abs=1e-3)
    assert mean["stoi"] == pytest.approx(stoi(speech, noisy), abs=1e-3)
    assert scored(speech, noisy).mean == mean


def test_more_noise_scores_worse(scored, speech):
    light, heavy = (scored(speech, with_noise(speech, snr)).mean for snr in (30, 3))
    assert all(light[name] < heavy[name] for name in ("mcd", "f0_rmse", "mel_l1"))
    assert all(light[name] > heavy[name] for name in ("f0_corr", "vuv_f1", "pesq", "stoi"))


def test_a_known_pitch_shift_and_known_voicing(scored):
    hertz = 150 + 30 * np.sin(np.arange(2 * RATE) / 3000)
    mean = scored(voice(hertz), voice(hertz + 12), measures="f0_rmse,f0_corr").mean
    assert mean["f0_rmse"] == pytest.approx(12, abs=1)
    assert mean["f0_corr"] > 0.99
    half = voice(hertz) * (np.arange(2 * RATE) < RATE)
    assert scored(voice(hertz), half, measures="vuv_f1").mean["vuv_f1"] == pytest.approx(
        2 / 3, abs=0.02
    )


@pytest.mark.parametrize("size", ["tiny", "full"])
def test_the_pitch_network_is_torchcrepes(size, speech):
    with mock.patch.dict(sys.modules, torchaudio=mock.Mock()):
        import torchcrepe
    frames = next(torchcrepe.preprocess(torch.tensor(speech[8000:9600])[None], RATE, 160))
    with torch.no_grad():
        torch.testing.assert_close(
            pitch.Crepe(size)(frames), torchcrepe.infer(frames, size), atol=1e-4, rtol=0
        )


def test_mcd_is_sptks(speech):
    with warnings.catch_warnings(action="ignore"):
        import pysptk
        import pyworld

    def coefficients(samples):
        samples = samples.astype(np.float64)
        rough, times = pyworld.dio(samples, RATE, frame_period=10)
        envelope = pyworld.cheaptrick(
            samples, pyworld.stonemask(samples, rough, times, RATE), times, RATE
        )
        return pysptk.sp2mc(envelope, 24, 0.42)[:, 1:], envelope.mean(1)

    noisy = with_noise(speech, 20)
    (one, power), (other, _) = coefficients(speech), coefficients(noisy)
    wanted = (10 / np.log(10) * np.sqrt(2 * ((one - other) ** 2).sum(1)))[
        power > power.max() / 1e4
    ].mean()
    assert cepstrum.distortion(*map(cepstrum.analyse, (speech, noisy))) == pytest.approx(
        wanted, abs=1e-3
    )
    assert cepstrum.distortion(*map(cepstrum.analyse, (speech, speech / 2))) < 0.01


def test_dnsmos_is_speechmoss(speech):
    from speechmos import dnsmos

    assert pretrained.dnsmos(speech) == pytest.approx(
        dnsmos.run(speech, RATE)["p808_mos"], abs=1e-3
    )


def test_similarity_and_error_rate_hear_a_change(scored, speech):
    options = {"measures": "similarity,cer", "whisper": "whisper-tiny"}
    assert scored(speech, speech, **options).mean == pytest.approx(
        {"similarity": 1, "cer": 0}, abs=1e-4
    )
    assert "frozen features" in pretrained.transcribe(speech, "whisper-tiny", None)[0]
    deeper = resample(speech, RATE * 0.7)[: len(speech)]
    changed = scored(speech, deeper, **options).mean
    assert changed["similarity"] < 0.8
    assert changed["cer"] > 0.1


def test_similarity_works_where_torch_refuses_its_old_format(speech, monkeypatch):
    def as_in_torch_2_16(file, place, reader, **options):
        assert reader is not torch._weights_only_unpickler
        assert torch.load is torch.serialization.load  # Other threads keep the safe default.
        return usual(file, place, reader, **options)

    usual = torch.serialization._legacy_load
    monkeypatch.setattr(torch.serialization, "_legacy_load", as_in_torch_2_16)
    pretrained._resemblyzer.cache_clear()
    assert np.linalg.norm(pretrained.voice_print([speech])) == pytest.approx(1)


def test_awkward_clips_give_blanks_with_reasons(speech, tmp_path):
    clips = {
        "good": speech,
        "silent": np.zeros(RATE, np.float32),
        "short": speech[8000:9000],
        "dot": speech[:1],
    }
    for name, samples in clips.items():
        audio.write(tmp_path / f"{name}.wav", samples)
    results = evaluate(tmp_path, tmp_path)
    blanks = {clip.clip: clip.blanks for clip in results.clips}
    assert blanks["silent.wav"]["pesq"] == "the reference is silent"
    assert "0.4 s" in blanks["short.wav"]["stoi"]
    assert results.summary(str(tmp_path), "stoi") == Mean(pytest.approx(1), None, 1)


def test_pesq_survives_minutes_of_short_utterances(speech):
    long = np.tile(np.pad(speech[4000:10_000], (0, 6000)), 170)
    assert perceptual.pesq(long, long) == pytest.approx(4.644, abs=0.01)


def test_intervals_match_the_normal_ones():
    values = np.random.default_rng(0).normal(3, 1, 200)
    assert Mean.of(lambda at: values[at].mean(), 200).interval == pytest.approx(
        stats.norm.interval(0.95, values.mean(), stats.sem(values)), abs=0.02
    )


def test_files_pair_whatever_their_suffix_or_case(tmp_path):
    for name in ("a.wav", "a.mp3.wav", "x/B.flac", "c.wav", "extra.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    originals = [Clip(Path(n), n, "") for n in ("a.wav", "a.mp3", "x/b.mp3", "c.ogg", "c.mp3")]
    paired, unpaired = inputs.estimates(originals, tmp_path)
    assert {name: path.name for name, path in paired.items()} == {
        "a.wav": "a.wav",
        "a.mp3": "a.mp3.wav",
        "x/b.mp3": "B.flac",
    }
    assert sorted(path.name for path in unpaired) == ["c.mp3", "c.ogg", "c.wav", "extra.wav"]


def test_the_command_writes_every_report(speech, tmp_path):
    names = {"=clean": 40, "<b>worst": 5, "middle": 20}
    (tmp_path / "made").mkdir()
    for name, snr in names.items():
        audio.write(tmp_path / f"real/{name}.flac", speech[: 2 * RATE])
        soundfile.write(
            tmp_path / f"made/{name}.wav",
            soxr.resample(with_noise(speech[: 2 * RATE], snr), RATE, 24_000),
            24_000,
        )
    audio.write(tmp_path / "real/alone.flac", speech[:RATE])
    reports = [
        part
        for kind in ("csv", "json", "html")
        for part in (f"--{kind}", tmp_path / f"scores.{kind}")
    ]
    printed = succeed("evaluate", tmp_path / "real", tmp_path / "made", *reports).out
    assert all(part in printed for part in ("CREPE tiny", "(n=3)", "Unpaired", "alone.flac"))
    document = json.loads((tmp_path / "scores.json").read_text())
    assert list(document["mean"]) == [
        "mcd",
        "f0_rmse",
        "f0_corr",
        "vuv_f1",
        "mel_l1",
        "pesq",
        "stoi",
    ]
    with (tmp_path / "scores.csv").open() as file:
        missing, *table = sorted(csv.DictReader(file), key=lambda row: bool(row["pesq"]))
    assert (missing["clip"], missing["notes"]) == ("alone.flac", "missing")
    assert [row["clip"] for row in table] == ["<b>worst.flac", "'=clean.flac", "middle.flac"]
    assert np.mean([float(row["pesq"]) for row in table]) == pytest.approx(document["mean"]["pesq"])

    with browser_page() as page:
        page.goto((tmp_path / "scores.html").as_uri())
        for measure in ("pesq", "mcd"):
            page.select_option("#order", measure)
            assert page.locator("h3").all_inner_texts() == [
                "<b>worst.flac",
                "middle.flac",
                "=clean.flac",
            ]
        page.evaluate("document.querySelector('audio').load()")
        page.wait_for_function("document.querySelector('audio').duration === 2")


def test_models_are_compared_on_a_manifests_split(corpus, tmp_path):
    table = tmp_path / "clips.csv"
    table.write_text(
        f"path,split\n{corpus}/voice2/0.wav,test\n{corpus}/voice2/1.wav,test\nnone.wav,train\n"
    )
    results = evaluate(table, models=["latent", "fidelity"], split="test", measures="pesq")
    assert results.difference("fidelity", "pesq").count == 2
    assert results.difference("fidelity", "pesq").interval[0] > 0


def test_bad_input_is_named(speech, tmp_path):
    audio.write(tmp_path / "half.wav", speech[: len(speech) // 2])
    assert "the estimate lasts" in fail("evaluate", demo_clip(), tmp_path / "half.wav")
    assert "Did you mean 'pesq'" in fail("evaluate", demo_clip(), demo_clip(), "--measures", "pesk")
    assert "names audio" in fail(
        "evaluate", demo_clip(), tmp_path / "half.wav", "--csv", tmp_path / "half.wav"
    )


def test_the_layer_study_shares_one_cache_and_resumes(tiny_recipes, corpus, tmp_path):
    command = [
        "ablate",
        "layers",
        tiny_recipes["fast"],
        "--data",
        corpus,
        "-o",
        tmp_path,
        "--measures",
        "mel_l1",
    ]
    command += ["--last", "2,4", "--single", "1", "--average", "2"]
    printed = succeed(*command).out
    weights = json.loads((tmp_path / "results.json").read_text())["settings"]["fusion_weights"]
    assert weights["average-2"] == {"2": 0.5, "3": 0.5} != weights["last-2"]
    assert list(weights["layer-1"]) == ["1"]
    assert len(list((tmp_path / "cache").iterdir())) == 1
    assert (tmp_path / "layers.png").read_bytes().startswith(b"\x89PNG")
    before = log_of(tmp_path / "last-4")
    assert succeed(*command).out == printed
    assert log_of(tmp_path / "last-4") == before


def test_the_gan_study_forks_one_warm_up(tiny_recipes, corpus, tmp_path):
    printed = succeed(
        "ablate",
        "gan",
        tiny_recipes["gan"],
        "--data",
        corpus,
        "-o",
        tmp_path,
        "--measures",
        "mel_l1",
    ).out
    assert "with-gan minus without-gan" in printed
    plain, adversarial = log_of(tmp_path / "without-gan"), log_of(tmp_path / "with-gan")
    assert plain[:2] == adversarial[:2]
    assert ["adversarial" in line for line in adversarial] == [False] * 2 + [True] * 4
    assert not any("adversarial" in line for line in plain)


def test_workers_start_only_for_long_jobs_and_keep_the_order(monkeypatch):
    monkeypatch.setattr(scoring, "cpu_count", lambda: 2)
    jobs = [lambda number=number: (number, os.getpid()) for number in range(5)]
    assert list(scoring._run(jobs)) == [(number, os.getpid()) for number in range(5)]
    monkeypatch.setattr(scoring, "_LOADING_SECONDS", 0)
    numbers, processes = zip(*scoring._run(jobs), strict=True)
    assert numbers == tuple(range(5))
    assert os.getpid() not in processes[1:]
