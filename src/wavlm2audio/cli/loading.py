"""Loads a model for a command that may have one short clip to do, or thousands."""

import gc
import os
from typing import TYPE_CHECKING, Any

import wavlm2audio

if TYPE_CHECKING:
    from wavlm2audio import Converter, Vocoder


def vocoder(model: str, **options: Any) -> "Vocoder":
    return _load("Vocoder", model, options)  # type: ignore[no-any-return]


def converter(model: str, **options: Any) -> "Converter":
    return _load("Converter", model, options)  # type: ignore[no-any-return]


def _load(kind: str, model: str, options: dict[str, Any]) -> Any:
    # oneDNN keeps a thousand kernels by default, and every new length of clip brings more.
    # It reads these once, at its first use. Training needs the full cache.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
    # Sweeping torch's objects, on import and again at exit, takes longer than a short clip does.
    gc.disable()
    try:
        return getattr(wavlm2audio, kind).load(model, **options)
    finally:
        gc.freeze()
        gc.enable()
