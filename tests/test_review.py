"""The review page, in a real browser."""

import contextlib
import subprocess

import pytest
import requests
from playwright.sync_api import expect
from support import RATE, browser_page, started, with_noise

from wavlm2audio import audio
from wavlm2audio.corpus import tables
from wavlm2audio.corpus.clean import clean
from wavlm2audio.corpus.steps import Thresholds

MARKUP = "<img src=x onerror=alert(1)>" + "long" * 80


def cleaned(folder, speech, **thresholds):
    """Four good clips, and one too noisy."""
    clips = {f"{n}.wav": speech[n * 999 :][: 3 * RATE] for n in range(4)}
    clips["noisy.wav"] = with_noise(speech, 0)
    for name, samples in clips.items():
        audio.write(folder / "in" / name, samples)
    rows = [{"path": name, "text": MARKUP} for name in clips]
    tables.write(folder / "in/manifest.tsv", ["path", "text"], rows)
    clean([folder / "in"], folder / "out", Thresholds(**{"min_snr": 10} | thresholds))
    return folder / "out"


def kept(corpus):
    rows = list(tables.read(corpus / "manifest.tsv", ["path"]))
    assert all(row["split"] and (corpus / row["path"]).is_file() for row in rows)
    assert f"{len(rows)} of 5 clips were kept" in (corpus / "report.html").read_text()
    return len(rows)


@contextlib.contextmanager
def reviewing(corpus, port=0, *options):
    with started(
        "review", corpus, "--port", port, *options, stderr=subprocess.PIPE, text=True
    ) as server:
        yield server.stderr.readline().split()[1]


@pytest.fixture
def page():
    with browser_page() as opened:
        yield opened


def settled(page, count):
    expect(page.locator("#count")).to_contain_text(count)
    page.wait_for_function("!busy && performance.now() - shownAt > SETTLING_MS")


def test_keys_and_clicks_give_one_verdict_each(page, speech, tmp_path):
    with reviewing(corpus := cleaned(tmp_path, speech)) as address:
        assert address.startswith("http://127.0.0.1:")
        page.goto(address)
        page.wait_for_function("player.duration > 1 && picture.naturalWidth > 0")
        assert page.inner_text("#text") == MARKUP
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        settled(page, "0 of 4")
        for key, count, left in (("r", "1 of 4", 3), ("u", "0 of 4", 4), ("k", "1 of 4", 4)):
            page.click("#player", position={"x": 25, "y": 25})
            page.wait_for_timeout(100)
            page.keyboard.press(key)
            settled(page, count)
            assert kept(corpus) == left
        page.dblclick("#reject", delay=100)
        settled(page, "2 of 4")
        assert kept(corpus) == 3
        assert requests.get(f"{address}clips/99").status_code == 409
        assert requests.get(f"{address}ledger.sqlite").status_code == 404
        for header in ({"Host": "other.example"}, {"Origin": "http://other.example"}):
            assert requests.get(f"{address}state", headers=header).status_code == 403
    assert kept(cleaned(tmp_path, speech, min_snr=9)) == 3

    with reviewing(corpus, 0, "--clips", 1) as address:
        page.goto(address)
        expect(page.locator("#undo")).to_be_disabled()
        expect(page.locator("li")).to_have_count(2)
        page.locator("li", has_text="You rejected it").get_by_role("button").click()
        settled(page, "1 of 1")
        page.keyboard.press("k")
        expect(page.locator("li", has_text="You kept it")).to_have_count(2)
        assert kept(corpus) == 4


def test_a_rejected_clip_is_kept_and_a_stale_page_changes_nothing(page, speech, tmp_path):
    with reviewing(corpus := cleaned(tmp_path / "a", speech)) as address:
        page.goto(address)
        settled(page, "0 of 4")
        page.select_option("#listing", "rejected")
        page.locator("li", has_text="signal-to-noise").get_by_role("button").click()
        page.wait_for_function("player.duration > 4")
        for key, listed, left in (("k", 0, 5), ("u", 1, 4), ("k", 0, 5)):
            settled(page, "0 of 4")
            page.keyboard.press(key)
            expect(page.locator("li")).to_have_count(listed)
            assert kept(corpus) == left
    assert kept(cleaned(tmp_path / "a", speech, min_snr=11)) == 5

    with reviewing(other := cleaned(tmp_path / "b", speech), address.split(":")[-1].strip("/")):
        page.keyboard.press("r")
        expect(page.locator("#problem")).to_contain_text("another corpus")
    assert kept(other) == 4
