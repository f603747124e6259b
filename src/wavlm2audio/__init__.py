"""A neural vocoder for frozen self-supervised speech features, and a voice converter."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from wavlm2audio.errors import InputError

if TYPE_CHECKING:
    from wavlm2audio import audio as audio
    from wavlm2audio.conversion.converter import Converter, convert
    from wavlm2audio.evaluation.scoring import evaluate as evaluate
    from wavlm2audio.features import Features
    from wavlm2audio.layers import Layers
    from wavlm2audio.vocoder import Vocoder

__version__ = "0.2.0"
__all__ = [
    "Converter",
    "Features",
    "InputError",
    "Layers",
    "Vocoder",
    "__version__",
    "convert",
    "demo_clip",
]  # Without evaluate, which needs its extra.

# Imported on first use, so that `wavlm2audio --help` does not wait for torch.
_MODULES = {
    "Converter": "conversion.converter",
    "convert": "conversion.converter",
    "Features": "features",
    "Layers": "layers",
    "Vocoder": "vocoder",
    "evaluate": "evaluation.scoring",
}


def demo_clip() -> Path:
    """A few seconds of synthetic speech, to try things on."""
    return Path(__file__).with_name("data") / "demo.flac"


def __getattr__(name: str) -> object:
    if name == "audio":
        return importlib.import_module(f"{__name__}.audio")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "evaluate":
        importlib.import_module(f"{__name__}.extras").require("evaluate")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
