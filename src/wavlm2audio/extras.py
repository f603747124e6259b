"""Says how to install an optional part when it is missing."""

import json
import shlex
from importlib import metadata, util

from wavlm2audio.errors import InputError

_MODULES = {
    "train": ("accelerate", "tensorboard", "ruamel", "pystoi"),
    "clean": ("jinja2", "matplotlib", "joblib", "fastapi", "uvicorn"),
    "evaluate": ("pesq", "pystoi", "pyworld", "jinja2", "matplotlib", "torchcrepe", "resemblyzer"),
    "web": ("gradio", "pystoi", "matplotlib", "torchcrepe", "speechmos"),
    "encoders": ("transformers",),
    "parquet": ("pyarrow",),
    "export": ("onnx", "onnxscript"),
}


def installed(module: str) -> bool:
    return util.find_spec(module) is not None


def require(*extras: str) -> None:
    missing = [e for e in extras if not all(map(installed, _MODULES[e]))]
    if missing:
        requirement = f"wavlm2audio[{','.join(missing)}]{_source()}"
        raise InputError(f"This needs more packages. Run: pip install {shlex.quote(requirement)}")


def _source() -> str:
    """Where this copy came from, so that pip does not look for a package of that name."""
    recorded = metadata.distribution("wavlm2audio").read_text("direct_url.json")
    if not recorded:
        return ""
    origin = json.loads(recorded)
    if "vcs_info" not in origin:
        return f" @ {origin['url']}"
    url = origin["url"].replace("file:///", "file://localhost/")  # Older pips want a host.
    return f" @ git+{url}@{origin['vcs_info']['commit_id']}"
