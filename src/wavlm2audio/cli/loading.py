"""Loads a model for a command that may have one short clip to do, or thousands."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """Import torch and load the model inside this."""
    # oneDNN keeps a thousand kernels by default, and every new length of clip brings more.
    # It reads these once, at its first use. Training needs the full cache.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
    # Sweeping torch's objects, on import and again at exit, takes longer than a short clip does.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
