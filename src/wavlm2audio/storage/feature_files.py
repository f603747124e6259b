"""Features on disk, read and written a block at a time: an hour of them is 550 MB."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from wavlm2audio.errors import InputError
from wavlm2audio.model.config import Origin
from wavlm2audio.storage.formats import check_version, reading

FORMAT = 1
SUFFIXES = ".safetensors", ".npy"
_HEADER_BYTES = 8184

Values = NDArray[np.float32]


class Part(Protocol):
    @property
    def values(self) -> Values: ...
    @property
    def loudness(self) -> Values: ...
    @property
    def origin(self) -> Origin | None: ...
    @property
    def samples(self) -> int | None: ...


def is_bare(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def write(scratch: Path, parts: Iterable[Part], name: Path) -> None:
    """In the format that `name` ends in.

    Neither format's library can append, so the header is filled in once the size is known.
    """
    bare = is_bare(name)
    with scratch.open("wb") as file:
        file.seek(128 if bare else 8 + _HEADER_BYTES)
        levels = []
        for part in parts:
            file.write(part.values.astype("<f4").tobytes())
            levels.append(part.loudness.astype("<f4"))
        loudness = np.concatenate(levels)
        shape = len(loudness), part.values.shape[1]
        if not bare:
            file.write(loudness.tobytes())
        file.seek(0)
        if bare:
            description = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, description)
        else:
            file.write(_HEADER_BYTES.to_bytes(8, "little") + _header(shape, part))


def _header(shape: tuple[int, int], last: Part) -> bytes:
    if last.origin is None:
        raise InputError("These features came from a bare array, so save them as .npy.")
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
        with reading(path, "features"), safe_open(path, "np") as file:
            about = json.loads((file.metadata() or {})["wavlm2audio.features"])
            check_version(path, about.pop("format"), FORMAT)
            self.samples: int | None = about.pop("samples")
            self.origin = Origin.model_validate(about)
            self.frames: int = file.get_slice("features").get_shape()[0]
            if file.get_slice("loudness").get_shape() != [self.frames]:
                raise ValueError("it needs a loudness for each frame")

    def read(self, frames: slice) -> tuple[Values, Values]:
        """The features and their loudness."""
        frames = slice(*frames.indices(self.frames))
        # Opened anew each time, so that the pages already read leave memory.
        with reading(self.path, "features"), safe_open(self.path, "np") as file:
            return file.get_slice("features")[frames], file.get_slice("loudness")[frames]


def map_array(path: Path) -> NDArray[Any]:
    """A .npy file, without reading it."""
    with reading(path, "features"):
        array: NDArray[Any] = np.lib.format.open_memmap(path, "r")
    return array
