"""The app, in a real browser."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from playwright.sync_api import expect
from support import RATE, browser_page, started, stoi, wait_until

from wavlm2audio import InputError, audio
from wavlm2audio.dsp.waveform import resample
from wavlm2audio.web import studio

PATIENCE = 180_000


@contextlib.contextmanager
def serving(scratch, *flags, **options):
    options |= {"cwd": scratch, "env": os.environ | {"TMPDIR": str(scratch)}, "text": True}
    with (
        browser_page(*flags) as page,
        started("serve", "--port", 0, stderr=subprocess.PIPE, **options) as server,
    ):
        address = next(m[0] for line in server.stderr if (m := re.search(r"http://\S+", line)))
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.set_default_timeout(PATIENCE)
        yield SimpleNamespace(
            page=page, address=address, asked=asked, folder=scratch, server=server
        )

        assert list(scratch.glob("wavlm2audio-*"))
        server.send_signal(signal.SIGTERM)
        server.wait(30)
        assert not list(scratch.glob("wavlm2audio-*")), "uploads outlived the app"


def test_a_recording_is_rebuilt_and_then_forgotten(speech, tmp_path):
    """It comes first because Playwright runs one browser at a time, and `app` keeps its own."""
    audio.write(microphone := tmp_path / "microphone.wav", speech)
    flags = "--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"
    flags += (f"--use-file-for-fake-audio-capture={microphone}",)
    brief = "from wavlm2audio import cli; from wavlm2audio.web import app; "
    brief += "app._KEPT_MINUTES = 0.3; cli.main()"
    with serving(tmp_path, *flags, command=[sys.executable, "-c", brief]) as app:
        app.page.goto(app.address)
        panel = upload(app.page, "Reconstruct")
        panel.get_by_role("button", name="Record audio").click()
        panel.get_by_role("button", name="Record", exact=True).click()
        app.page.wait_for_timeout(3000)
        with app.page.expect_response(re.compile("/upload(\\?|$)")):
            panel.get_by_role("button", name="Stop", exact=True).click()
        app.page.wait_for_timeout(1000)
        panel.get_by_role("button", name="Reconstruct speech").click()
        recorded, rebuilt, _ = results(app.page, panel, 3, tmp_path)
        assert len(recorded) > RATE
        assert stoi(recorded, rebuilt) > 0.85

        def kept():
            return [path for path in tmp_path.glob("wavlm2audio-*/**/*") if path.is_file()]

        assert kept()
        wait_until(lambda: not kept(), app.server)


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served")) as served:
        yield served


def upload(page, tab, *paths):
    page.get_by_role("tab", name=tab).click()
    panel = page.get_by_role("tabpanel").filter(visible=True)
    for path in paths:
        with page.expect_response(re.compile("/upload(\\?|$)")):
            panel.locator("input[type=file]").first.set_input_files(path)
        expect(panel.get_by_text("Uploading")).to_have_count(0)
        page.wait_for_timeout(500)
    return panel


def results(page, panel, count, folder):
    """Each result as the browser decodes it, and as it is downloaded."""
    expect(panel.locator(".result img")).to_have_count(count, timeout=PATIENCE)
    links = panel.locator("a[download]")
    expect(links).to_have_count(count)
    heard = []
    for index, link in enumerate(links.all()):
        with page.expect_download() as download:
            link.click()
        download.value.save_as(folder / f"{index}.wav")
        heard.append(audio.read(folder / f"{index}.wav"))
        seconds = link.evaluate(
            "async (a) => (await new AudioContext().decodeAudioData("
            "await (await fetch(a.href)).arrayBuffer())).duration"
        )
        assert seconds == pytest.approx(len(heard[-1]) / RATE, abs=0.01)
    page.screenshot(path=folder / "page.png", full_page=True)
    return heard


def test_an_mp3_comes_back_as_speech_in_both_tabs(app, speech, tmp_path):
    source, reference = tmp_path / "<b>speech.mp3", tmp_path / "reference.mp3"
    audio.write(source, speech)
    audio.write(reference, resample(speech, RATE * 0.8))
    app.page.goto(app.address)

    panel = upload(app.page, "Reconstruct", source)
    panel.get_by_role("button", name="Reconstruct speech").click()
    _, fidelity, latent = results(app.page, panel, 3, tmp_path)
    assert stoi(speech, fidelity) > stoi(speech, latent) > 0.8
    expect(panel.locator("[data-measure=pesq]")).to_have_count(2)

    panel = upload(app.page, "Convert", source, reference)
    panel.get_by_role("button", name="Convert voice").click()
    (folder := tmp_path / "converted").mkdir()
    _, converted = results(app.page, panel, 2, folder)
    assert 0.55 < stoi(speech, converted) < stoi(speech, fidelity)
    expect(panel.locator("[data-measure=target_similarity]")).to_have_count(1)
    assert all(url.startswith((app.address, "data:", "blob:")) for url in app.asked)


def test_a_bad_file_comes_back_as_a_message(app, tmp_path):
    for name in ("notes.txt", "notes.mp3"):
        (tmp_path / name).write_text("Not audio at all.\n" * 50)
    app.page.goto(app.address)
    app.page.locator("input[type=file]").first.set_input_files(tmp_path / "notes.txt")
    expect(app.page.get_by_text("Invalid file type")).to_be_visible()
    upload(app.page, "Reconstruct", tmp_path / "notes.mp3")
    app.page.get_by_role("button", name="Reconstruct speech").click()
    expect(app.page.get_by_text("notes.mp3: not audio")).to_be_visible(timeout=PATIENCE)


def test_it_serves_only_its_own_files_to_its_own_pages(app):
    (private := app.folder / "private.wav").write_text("secret")
    for path in (private, private.name):
        assert requests.get(f"{app.address}gradio_api/file={path}").status_code == 403
    assert requests.get(app.address, headers={"Origin": "http://other.test"}).status_code == 403


def test_a_large_upload_is_refused(app):
    with tempfile.TemporaryFile() as file:
        file.truncate((studio.MAX_MEGABYTES + 1) << 20)
        answer = requests.post(f"{app.address}gradio_api/upload", files={"files": ("a.wav", file)})
    assert answer.status_code == 413


def test_long_and_removed_uploads_are_explained(tmp_path):
    audio.write(tmp_path / "long.flac", np.zeros((60 * studio.MAX_MINUTES + 1) * RATE, np.float32))
    empty = studio.Studio([], device="cpu", precision="auto")
    with pytest.raises(InputError, match=r"^long\.flac: over 10 minutes"):
        empty.reconstruct(tmp_path / "long.flac", print)
    with pytest.raises(InputError, match="Upload it again"):
        empty.reconstruct(Path("gone.wav"), print)


def test_a_header_cannot_understate_the_length(tmp_path, monkeypatch):
    audio.write(tmp_path / "long.flac", np.zeros((60 * studio.MAX_MINUTES + 1) * RATE, np.float32))
    monkeypatch.setattr(audio, "duration", lambda _: 1)
    with pytest.raises(InputError, match="over 10 minutes"):
        studio.Studio([], device="cpu", precision="auto").reconstruct(tmp_path / "long.flac", print)
