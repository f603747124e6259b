"""Loads a model for a command that may have one short clip to do, or thousands."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """Import torch and load the model inside this."""
    # Sweeping torch's objects, on import and again at exit, takes longer than a short clip does.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
