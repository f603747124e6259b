"""Several systems, their failures, real transcripts and a paper's table."""

import io
import json
import re

import jiwer
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_curve
from support import RATE, browser_page, fail, succeed, with_noise

from wavlm2audio import InputError, audio, evaluate
from wavlm2audio.corpus.clips import Clip
from wavlm2audio.dsp.waveform import resample
from wavlm2audio.evaluation import inputs, pooling, pretrained

LONG_NAME = "d" * 150


@pytest.fixture(scope="module")
def systems(tmp_path_factory, speech):
    """`lazy_one` is the better where it speaks, and fails on every clip but the first."""
    folder, clip = tmp_path_factory.mktemp("systems"), speech[: 2 * RATE]
    for name, snr in {"a": 20, "b": 10, "c": 5, LONG_NAME: 0}.items():
        audio.write(folder / f"real/{name}.wav", clip)
        audio.write(folder / f"steady/{name}.wav", with_noise(clip, snr))
    for name, samples in {"a": clip / 30, "b": 0 * clip, "c": clip[:RATE]}.items():
        audio.write(folder / f"lazy_one/{name}.wav", samples)
    return folder


def test_failures_are_counted_and_cannot_raise_a_mean(systems, tmp_path, monkeypatch):
    monkeypatch.chdir(systems)
    results = evaluate("real", ["steady", "lazy_one"], measures="stoi", html=tmp_path / "a.html")
    assert results.failures("lazy_one") == {"silent": 1, "another length": 1, "missing": 1}
    assert not results.failures("steady")
    first = results.clips[0].values["stoi"]
    assert (results.summary("steady", "stoi").value, results.summary("lazy_one", "stoi").count) == (
        first,
        1,
    )

    for suffix, best in (
        (".md", r"\| lazy\\_one \| \*\*[\d.]+\*\* \| 3 \|"),
        (".tex", r"lazy\\_one & \\textbf\{[\d.]+\} & 3 "),
    ):
        results.write_table(table := tmp_path / f"table{suffix}")
        assert re.search(best, text := table.read_text())
        assert len(re.findall(r"\*\*\d|textbf", text)) == 1
    assert ".md or .tex" in fail("evaluate", "real", "steady", "--table", tmp_path / "table.txt")

    with browser_page() as page:
        page.set_viewport_size({"width": 375, "height": 700})
        page.goto((tmp_path / "a.html").as_uri())
        page.select_option("#order", "stoi")
        for system, order in (("steady", "dcba"), ("lazy_one", "a")):
            page.select_option("#system", label=system)
            assert "".join(text[0] for text in page.locator("h3").all_inner_texts()).endswith(order)
        assert page.locator(".alert").count() == 3
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        pictures = page.locator("section", has=page.get_by_role("heading", name="a.wav")).locator(
            "img"
        )
        original, _, quiet = (
            np.mean(Image.open(io.BytesIO(p.screenshot()))) for p in pictures.all()
        )
        assert quiet < 0.6 * original


def test_a_clip_that_several_systems_cannot_score_is_counted_once(speech, tmp_path):
    for folder in (folders := [tmp_path / name for name in ("real", "one", "two")]):
        audio.write(folder / "short.wav", speech[8000:9000])
    (note,) = evaluate(folders[0], folders[1:], measures="pesq").notes()
    assert note.startswith("No pesq for 1 clip(s)")


def test_some_measures_need_no_reference_or_no_alignment(systems, tmp_path):
    report = "--measures", "dnsmos", "--json", tmp_path / "a.json", "--html", tmp_path / "a.html"
    succeed("evaluate", systems / "steady", *report)
    alone = json.loads((tmp_path / "a.json").read_text())["mean"]
    assert alone == {
        "dnsmos": evaluate(systems / "real", systems / "steady", measures="dnsmos").mean["dnsmos"]
    }
    shorter = evaluate(systems / "real/c.wav", systems / "lazy_one/c.wav", measures="similarity")
    assert shorter.mean["similarity"] > 0.7 and not shorter.errors
    assert "pesq needs a reference" in fail("evaluate", systems / "steady", "--measures", "pesq")


def test_error_rates_are_against_the_given_text_and_pooled(systems, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "whisper", str)
    monkeypatch.setattr(pretrained, "transcribe", lambda *_: ("le chat dort", "fr"))
    said = {"a": "Le chat dort.", "b": "Le", "c": "Le chien dort, ici et là !", LONG_NAME: "chat"}
    (table := tmp_path / "text").write_text("".join(f"{k} {v}\n" for k, v in said.items()))
    found = evaluate(systems / "steady", text=table).mean
    pairs = list(map(pretrained.plain_words, said.values())), ["le chat dort"] * 4
    assert found == pytest.approx({"wer": jiwer.wer(*pairs), "cer": jiwer.cer(*pairs)})


@pytest.mark.parametrize(
    "table",
    [
        "path\ttext\nx/a.wav\tUn, deux\nb.flac\tTrois\n",
        'Mes textes\n\nID;Sentence\n;\nA;"Un, deux"\n\nB;Trois\n',
        '\ufefffile_name,Transcription\r\nclips\\a.mp3,"Un, deux"\r\nb.mp3,Trois\r\n',
    ],
)
def test_a_table_of_text_reads_as_it_is_saved(table, tmp_path):
    (path := tmp_path / "text.csv").write_text(table)
    clips = [Clip(path, name, "") for name in ("x/a.wav", "b.wav")]
    assert inputs.transcripts(clips, path) == {"x/a.wav": "Un, deux", "b.wav": "Trois"}
    with pytest.raises(InputError, match=r"no text for 1 of 3 clips, such as c\.wav"):
        inputs.transcripts([*clips, Clip(path, "c.wav", "")], path)


@pytest.mark.parametrize("gap", [0, 1, 3, 20])
def test_the_equal_error_rate_is_the_roc_curves(gap):
    converted, genuine = np.random.default_rng(0).normal([[0], [gap]], 1, (2, 500))
    false, true, _ = roc_curve(
        [0] * 500 + [1] * 500, [*converted, *genuine], drop_intermediate=False
    )
    wanted = false[np.abs(false + true - 1).argmin()]
    assert pooling.equal_error_rate(converted, genuine) == pytest.approx(wanted, abs=0.003)


def test_a_conversions_page_has_the_target_and_the_right_direction(systems, speech, tmp_path):
    for index, part in enumerate(np.split(resample(speech[: 4 * RATE], RATE * 0.5), 2)):
        audio.write(tmp_path / f"voice/{index}.wav", part)
    options = {
        "target": tmp_path / "voice",
        "measures": "eer,similarity",
        "html": tmp_path / "a.html",
    }
    assert evaluate(systems / "real/a.wav", systems / "steady/a.wav", **options).mean["eer"] == 0
    page = (tmp_path / "a.html").read_text()
    assert "Similarity to the source, lower is better" in page
    assert page.count("<audio") == 4
