"""Loads a model for a command that may have one short clip to do, or thousands."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """Import torch and load the model inside this."""
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "128")  # Kernels for every length would take 100 MB more.
    # Sweeping torch's objects, on import and again at exit, takes longer than a short clip does.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
