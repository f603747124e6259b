"""Features on disk, read and written a block at a time: an hour of them is 550 MB."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from wavlm2audio.errors import InputError
from wavlm2audio.features import Features, Origin
from wavlm2audio.files import atomic, parsing
from wavlm2audio.nn.encoder import HOP

FORMAT = 1
_HEADER_BYTES = 8184


def write(path: Path, parts: Iterable[Features]) -> None:
    """Neither format's library can append, so the header is filled in once the size is known."""
    bare = path.suffix.lower() == ".npy"
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.seek(128 if bare else 8 + _HEADER_BYTES)
        levels = []
        for part in parts:
            file.write(part.values.astype("<f4").tobytes())
            levels.append(part.loudness.astype("<f4"))
        loudness = np.concatenate(levels)
        shape = len(loudness), part.shape[1]
        if not bare:
            file.write(loudness.tobytes())
        file.seek(0)
        if bare:
            description = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, description)
        else:
            file.write(_HEADER_BYTES.to_bytes(8, "little") + _header(shape, part))


def _header(shape: tuple[int, int], last: Features) -> bytes:
    middle = 4 * shape[0] * shape[1]
    end = middle + 4 * shape[0]
    about = {"format": FORMAT, "samples": last.samples, **last.origin.model_dump()}
    header = {
        "__metadata__": {"wavlm2audio.features": json.dumps(about)},
        "features": {"dtype": "F32", "shape": shape, "data_offsets": [0, middle]},
        "loudness": {"dtype": "F32", "shape": shape[:1], "data_offsets": [middle, end]},
    }
    return json.dumps(header).encode().ljust(_HEADER_BYTES)


class FeatureFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with parsing(path, "features"), safe_open(path, "np") as file:
            about = json.loads((file.metadata() or {})["wavlm2audio.features"])
            if (version := about.pop("format")) != FORMAT:
                raise InputError(f"{path} has format {version}. Upgrade wavlm2audio to read it.")
            self.samples: int | None = about.pop("samples")
            self.origin = Origin.model_validate(about)
            self.frames: int = file.get_slice("features").get_shape()[0]
            if self.samples is not None and -(-self.samples // HOP) != self.frames:
                self.samples = None  # Another program cut or stretched the frames.

    def read(self, frames: slice) -> Features:
        frames = slice(*frames.indices(self.frames))
        # Opened anew each time, so that the pages already read leave memory.
        with parsing(self.path, "features"), safe_open(self.path, "np") as file:
            values, loudness = (file.get_slice(name)[frames] for name in ("features", "loudness"))
        part = Features(values, loudness, self.origin)
        return replace(part, samples=self.samples) if frames.stop == self.frames else part


def map_array(path: Path) -> NDArray[Any]:
    """A .npy file, without reading it."""
    with parsing(path, "features"):
        array: NDArray[Any] = np.lib.format.open_memmap(path, "r")
    return array
