"""The app, in a real browser."""

import os
import re
import signal
import subprocess
import tempfile
import time
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from playwright.sync_api import expect
from support import RATE, browser_page, make_video, started, stoi, wait_until

from wavlm2audio import InputError, audio
from wavlm2audio.conversion.voice import Voice
from wavlm2audio.storage import models
from wavlm2audio.storage.audio_reader import Recording
from wavlm2audio.web import studio
from wavlm2audio.web.jobs import Jobs

PATIENCE = 180_000


@pytest.fixture(scope="module")
def app(tmp_path_factory, speech):
    scratch = tmp_path_factory.mktemp("served")
    audio.write(microphone := scratch / "microphone.wav", speech)
    flags = "--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"
    options = {"cwd": scratch, "env": os.environ | {"TMPDIR": str(scratch)}, "text": True}
    with (
        browser_page(*flags, f"--use-file-for-fake-audio-capture={microphone}") as page,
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
        server.send_signal(signal.SIGHUP)
        server.wait(30)
        assert not list(scratch.glob("wavlm2audio-*")), "uploads outlived the terminal"


def upload(page, tab, *groups):
    """Each group of files goes to the next empty place."""
    page.get_by_role("tab", name=tab).click()
    panel = page.get_by_role("tabpanel").filter(visible=True)
    for count, paths in enumerate(groups, 1):
        panel.get_by_role("button", name="Click to upload or drop files").first.locator(
            "input"
        ).set_input_files(paths)
        expect(panel.locator(".file-preview")).to_have_count(count)
    return panel


def press(panel, name):
    panel.get_by_role("button", name=name, exact=True).click()


def results(page, panel, count, folder):
    """Each result as it is downloaded, under its own name, once the browser can play it."""
    links = panel.locator(".result a")
    expect(links).to_have_count(count, timeout=PATIENCE)
    page.wait_for_function(
        "[...document.querySelectorAll('.result audio, .result video')].every((a) => a.duration)"
    )
    saved = []
    for link in links.all():
        with page.expect_download() as download:
            link.click()
        saved.append(folder / "saved" / download.value.suggested_filename)
        download.value.save_as(saved[-1])
    page.screenshot(path=folder / "page.png", full_page=True)
    return saved


def test_a_recording_is_rebuilt_and_then_forgotten(app, tmp_path):
    app.page.goto(app.address)
    panel = upload(app.page, "Reconstruct")
    panel.get_by_role("button", name="Or record it").click()
    press(panel, "Record")
    app.page.wait_for_timeout(3000)
    press(panel, "Stop")
    expect(panel.locator(".file-preview")).to_be_visible(timeout=PATIENCE)
    press(panel, "Reconstruct speech")
    recorded, rebuilt, _ = map(audio.read, results(app.page, panel, 3, tmp_path))
    assert len(recorded) > RATE
    assert stoi(recorded, rebuilt) > 0.85

    def kept():
        return [path for path in app.folder.glob("wavlm2audio-*/**/*") if path.is_file()]

    assert kept()
    for path in kept():
        os.utime(path, (time.time() - 16 * 60,) * 2)
    wait_until(lambda: not kept(), app.server)
    expired = panel.get_by_text("This has expired").filter(visible=True)
    expect(expired).to_have_count(3, timeout=PATIENCE)
    press(panel, "Reconstruct speech")
    expect(panel.get_by_role("alert")).to_contain_text("has expired. Upload it again")


def test_a_video_comes_back_rebuilt_at_its_own_rate(app, speech, tmp_path):
    make_video(source := tmp_path / "<b>speech.mp4", speech, ("h264", "aac"), 0)
    app.page.goto(app.address)
    press(panel := upload(app.page, "Reconstruct", source), "Reconstruct speech")
    _, fidelity, latent = results(app.page, panel, 3, tmp_path)
    assert (fidelity.name, Recording(fidelity).rate) == ("bspeech-fidelity.mp4", 48_000)
    expect(panel.locator("video")).to_have_count(2)
    assert stoi(speech, audio.read(fidelity)) > stoi(speech, audio.read(latent)) > 0.8
    expect(panel.locator("[data-measure=pesq]")).to_have_count(2)
    expect(panel.get_by_text("(the original: ")).to_have_count(2)
    assert all(url.startswith((app.address, "data:", "blob:")) for url in app.asked)


def test_conversions_stay_side_by_side_and_use_every_reference(app, speech, deep, tmp_path):
    audio.write(source := tmp_path / "speech.mp3", speech)
    for index in range(3):
        audio.write(tmp_path / f"deep{index}.flac", deep)
    app.page.goto(app.address)
    press(
        panel := upload(app.page, "Convert", source, sorted(tmp_path.glob("deep*"))),
        "Convert voice",
    )
    results(app.page, panel, 2, tmp_path)
    panel.get_by_label("number input for Speed").fill("2")
    press(panel, "Convert voice")
    _, fast, plain = results(app.page, panel, 3, tmp_path)
    assert fast.name == "speech-as-deep0-and-2-more-speed-2.wav"
    assert audio.duration(plain) == pytest.approx(2 * audio.duration(fast), abs=0.1)
    assert 0.55 < stoi(speech, audio.read(plain)) < 0.95
    expect(panel.locator("[data-measure=target_similarity]")).to_have_count(2)

    press(panel, "Save the voice")
    voice = results(app.page, panel, 4, tmp_path)[0]
    assert Voice.load(voice).seconds > 2 * len(deep) / RATE
    app.page.reload()
    press(panel := upload(app.page, "Convert", source, voice), "Convert voice")
    assert stoi(audio.read(plain), audio.read(results(app.page, panel, 2, tmp_path)[1])) > 0.99


def test_a_long_job_is_replaced_cancelled_or_left_behind(app, speech, tmp_path):
    audio.write(long := tmp_path / "long.flac", np.resize(speech, 590 * RATE))
    page = app.page
    page.set_viewport_size({"width": 375, "height": 600})
    for ending in ("Cancel", "reload", "Use an example"):
        page.goto(app.address)
        press(panel := upload(page, "Reconstruct", long), "Reconstruct speech")
        expect(panel.get_by_role("status")).to_contain_text("Speaking", timeout=PATIENCE)
        expect(panel.locator("progress")).to_be_in_viewport()
        if ending != "reload":
            press(panel, ending)
        if ending == "Cancel":
            expect(panel.get_by_role("status")).to_have_text("Cancelled.")
    expect(panel.locator(".file-preview")).to_contain_text("example")
    press(panel, "Reconstruct speech")
    assert {path.name[:7] for path in results(page, panel, 3, tmp_path)} == {"example"}
    assert not list(app.folder.glob("*/results/*/long-latent*")), "a job ran on"
    page.set_viewport_size({"width": 1280, "height": 1000})


def test_a_bad_file_gives_a_message_that_goes(app, tmp_path):
    (tmp_path / "notes.txt").write_text("Not audio at all.\n" * 50)
    audio.write(tmp_path / "hush.wav", np.zeros(RATE, np.float32))
    for name, message in (("notes.txt", "^notes.txt: .* audio"), ("hush.wav", "is silent")):
        app.page.goto(app.address)
        press(panel := upload(app.page, "Reconstruct", tmp_path / name), "Reconstruct speech")
        expect(panel.get_by_role("alert")).to_contain_text(re.compile(message), timeout=PATIENCE)
    press(panel, "Use an example")
    expect(panel.get_by_role("alert")).to_have_count(0)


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


def test_a_header_cannot_understate_the_length(tmp_path, monkeypatch):
    audio.write(tmp_path / "long.flac", np.zeros((60 * studio.MAX_MINUTES + 1) * RATE, np.float32))
    monkeypatch.setattr(audio, "duration", lambda _: 1)
    jobs = Jobs(studio.Studio([], device="cpu", precision="auto"), tmp_path)
    with pytest.raises(InputError, match="over 10 minutes"):
        jobs.reconstruct(tmp_path / "long.flac", None, print)


def test_models_whose_folders_share_a_name_are_all_shown(speech, tmp_path):
    folders = [tmp_path / name / "model" for name in ("fidelity", "latent")]
    for folder in folders:
        folder.parent.mkdir()
        folder.symlink_to(models.BUNDLED / folder.parent.name)
    audio.write(source := tmp_path / "a.wav", speech[:RATE])
    jobs = Jobs(studio.Studio(list(map(str, folders)), device="cpu", precision="auto"), tmp_path)
    _, *made = jobs.reconstruct(source, None, lambda *_: None)
    assert [result.caption for result in made] == [f"a.wav: {folder}" for folder in folders]
