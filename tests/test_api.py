"""The HTTP interface, on a real server."""

import contextlib
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from support import RATE, relative_error, started, stoi, wait_until

from wavlm2audio import Features, audio
from wavlm2audio.storage.audio_reader import Recording
from wavlm2audio.web.admission import MAX_REQUESTS


@pytest.fixture(scope="module")
def server(tmp_path_factory, deep_voice):
    folder = tmp_path_factory.mktemp("api")
    deep_voice.save(voice := folder / "marie.voice")
    options = {"env": os.environ | {"TMPDIR": str(folder)}, "stderr": subprocess.PIPE, "text": True}
    with started("serve", "--port", 0, "--voice", voice, **options) as process:
        port = next(int(m[1]) for line in process.stderr if (m := re.search(r":(\d+)/", line)))
        url = f"http://127.0.0.1:{port}/api"
        yield SimpleNamespace(url=url, port=port, process=process, folder=folder)


def wav(samples, path):
    audio.write(path, samples)
    return path.read_bytes()


def test_the_manuals_curl_examples_run(server, speech, deep, converter, vocoder, tmp_path):
    audio.write(tmp_path / "speech.wav", speech)
    audio.write(tmp_path / "marie.wav", deep)
    page = (Path(__file__).parent.parent / "docs/http.md").read_text()
    (script,) = re.findall(r"```sh\n(curl.*?)```", page, re.DOTALL)
    script = script.replace(":7860", f":{server.port}")
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    assert Recording(tmp_path / "rebuilt.flac").rate == 48_000
    assert stoi(speech, audio.read(tmp_path / "rebuilt.flac")) > 0.9
    wanted = converter.convert(speech, RATE, tmp_path / "marie.wav")
    assert stoi(wanted, audio.read(tmp_path / "converted.wav")) > 0.9
    assert len(audio.read(tmp_path / "slower.wav")) == pytest.approx(len(speech) / 0.8, abs=640)
    features = Features.load(tmp_path / "speech.safetensors")
    assert relative_error(features, vocoder.encode(speech, RATE)) < 0.03


@pytest.mark.parametrize(
    ("route", "fields", "content", "status", "cause"),
    [
        ("reconstruct", {}, b"Not audio.", 400, "a.wav: not audio"),
        ("reconstruct", {"rate": "48k"}, None, 400, "whole number"),
        ("reconstruct", {"model": "../fidelity"}, None, 400, "This server has"),
        ("reconstruct", {"format": "exe"}, None, 400, "no format"),
        ("reconstruct", {"rtae": "1"}, None, 422, "rtae"),
        ("convert", {}, None, 400, "Give a voice"),
        ("convert", {"voice": "anne"}, None, 400, "marie"),
        ("convert", {"voice": "marie", "strength": "2"}, None, 400, "from 0 to 1"),
        ("encode", {"format": "npy", "with_pitch": "true"}, None, 400, "pitch track"),
    ],
)
def test_errors_are_json(server, speech, tmp_path, route, fields, content, status, cause):
    files = {"file": ("a.wav", content or wav(speech[:RATE], tmp_path / "a.wav"))}
    answer = requests.post(f"{server.url}/{route}", fields, files=files)
    assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text
    assert str(server.folder) not in answer.text


def test_the_limits_hold_and_the_page_needs_no_network(server, tmp_path):
    files = {"file": ("a.flac", wav(np.zeros(601 * RATE), tmp_path / "a.flac"))}
    assert requests.post(f"{server.url}/encode", files=files).status_code == 413
    foreign = {"Origin": "https://example.org"}
    assert requests.post(f"{server.url}/encode", files=files, headers=foreign).status_code == 403
    page = requests.get(f"{server.url}/docs").text
    paths = requests.get(f"{server.url}/openapi.json").json()["paths"]
    assert sorted(paths) == ["/convert", "/encode", "/reconstruct"]
    assert all(path in page for path in [*paths, "keep_pitch"])
    assert not re.search(r"(src|href)=.?(https?:)?//", page)


def test_twenty_clients_get_their_own_result_or_a_refusal(server, speech, tmp_path):
    clips = [np.tile(speech, 2)[index * 1000 :] for index in range(20)]
    uploads = [{"file": ("a.wav", wav(clip, tmp_path / "a.wav"))} for clip in clips]
    with ThreadPoolExecutor(20) as pool:
        url = f"{server.url}/reconstruct"
        answers = list(pool.map(lambda files: requests.post(url, files=files), uploads))
    assert MAX_REQUESTS <= sum(answer.ok for answer in answers) < 20
    for clip, answer in zip(clips, answers, strict=True):
        if answer.ok:
            (tmp_path / "out.wav").write_bytes(answer.content)
            assert len(made := audio.read(tmp_path / "out.wav")) == len(clip)
            assert stoi(clip, made) > 0.9
        else:
            assert (answer.status_code, "queue is full" in answer.json()["error"]) == (503, True)


def test_a_client_that_leaves_stops_its_job(server, speech, tmp_path):
    files = {"file": ("a.wav", wav(np.resize(speech, 590 * RATE), tmp_path / "a.wav"))}
    request = requests.Request("POST", server.url, files=files).prepare()
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())

    def written():
        sizes = [0]
        for path in server.folder.glob("wavlm2audio-*/result"):
            with contextlib.suppress(FileNotFoundError):
                sizes.append(path.stat().st_size)
        return max(sizes)

    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(
            f"POST /api/reconstruct HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode()
        )
        client.sendall(request.body)
        wait_until(written, server.process)
    sizes = []
    wait_until(lambda: not (sizes.append(written()) or sizes[-1]), server.process)
    assert max(sizes) < len(request.body) / 2
