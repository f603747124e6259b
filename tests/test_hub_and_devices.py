"""The hub, by way of a server on loopback, and devices that are present but do not work."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from support import tiny_encoder

from wavlm2audio.inference import runtime
from wavlm2audio.inference.runtime import Runtime

COMMIT = "a" * 40
LOAD = """
import sys
from wavlm2audio import InputError
from wavlm2audio.storage.encoders import EncoderSource
try:
    print(EncoderSource.open(*sys.argv[1:]).load([1]).width)
except InputError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def hub(tmp_path):
    """It has one encoder, with a .bin and no preprocessor_config.json."""
    encoder = tiny_encoder("hubert")
    torch.save(encoder.state_dict(), tmp_path / "weights")
    files = {
        "config.json": encoder.config.to_json_string().encode(),
        "pytorch_model.bin": (tmp_path / "weights").read_bytes(),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, path = self.path.split("?")[0].split("/")[-1], self.path
            listing = [
                {
                    "type": "file",
                    "path": each,
                    "rfilename": each,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for each, data in files.items()
            ]
            about = {"id": "some/encoder", "sha": COMMIT, "siblings": listing}
            body = files.get(name) or json.dumps(listing if "/tree/" in path else about).encode()
            self.send_response(200 if "some/encoder" in path else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("X-Error-Code", "" if "some/encoder" in path else "RepoNotFound")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(b"" if server.cuts and name.endswith(".bin") else body)

        do_HEAD = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    def load(*arguments, **variables):
        places = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        address = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "*"}
        command = [sys.executable, "-c", LOAD, *arguments]
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= places | address | variables
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.cuts, server.load = False, load
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_cached_encoder_loads_with_no_network(hub):
    first = hub.load("some/encoder")
    assert (first.stdout, first.stderr) == ("48\n", "")
    assert hub.load("some/encoder", HF_HUB_OFFLINE="1").stdout == "48\n"
    hub.shutdown()
    hub.server_close()
    for revision in ([], [COMMIT]):
        assert hub.load("some/encoder", *revision).stdout == "48\n"


def test_a_mistyped_id_and_a_cut_download_get_their_real_causes(hub):
    assert "Check its spelling" in hub.load("some/encodre").stderr
    hub.cuts = True
    (line,) = hub.load("some/encoder", HF_HUB_VERBOSITY="error").stderr.splitlines()
    assert "Cannot download pytorch_model.bin" in line
    assert "closed connection" in line


def test_auto_falls_back_from_a_gpu_that_does_not_work(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("this GPU works")
    told = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(runtime.log, "warning", lambda text, *values: told.append(text % values))
    assert Runtime.choose().device.type == "cpu"
    (line,) = told
    assert "because cuda does not work here: " in line


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_each_process_opens_its_own_gpu(device, monkeypatch):
    opened = []
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(runtime, "_fault", opened.append)
    assert str(Runtime.choose(device, "float32").device) == "cuda:2"
    assert opened == ["cuda:2"]
