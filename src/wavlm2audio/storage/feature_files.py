"""Features on disk, read and written a block at a time: an hour of them is 550 MB."""

import itertools
import json
import math
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from wavlm2audio.dsp.waveform import to_numpy
from wavlm2audio.errors import InputError
from wavlm2audio.model.config import Origin
from wavlm2audio.storage.formats import check_version, reading

FORMAT = 2
SUFFIXES = ".safetensors", ".npy"
ARRAYS = ".npy", ".pt"
_HEADER_BYTES = 8184
_LOWEST_HZ, _HIGHEST_HZ = 20, 2000

Values = NDArray[np.float32]


class Frames(NamedTuple):
    values: Values
    loudness: Values
    pitch: Values | None = None

    def cut(self, frames: slice) -> "Frames":
        return Frames(self.values[frames], self.loudness[frames])


class Part(Protocol):
    values: Values
    loudness: Values
    origin: Origin | None
    samples: int | None
    pitch: Values | None


def checked_pitch(hertz: Values) -> Values:
    if not ((hertz == 0) | ((hertz >= _LOWEST_HZ) & (hertz <= _HIGHEST_HZ))).all():
        raise InputError(f"Pitch must be from {_LOWEST_HZ} to {_HIGHEST_HZ} Hz, or 0 if unvoiced.")
    return hertz


def is_bare(path: Path) -> bool:
    if path.suffix.lower() in (*SUFFIXES, *ARRAYS):
        return path.suffix.lower() in ARRAYS
    if path.suffix.lower() == ".npz":
        raise InputError(f"{path} may hold several arrays. Save one, as .npy or .pt.")
    with path.open("rb") as file:  # A pipe's copy has no name to go by.
        return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def write(scratch: Path, parts: Iterable[Part], suffix: str) -> None:
    """In the format of `suffix`.

    Neither format's library can append, so the header is filled in once the size is known.
    """
    bare = suffix.lower() == ".npy"
    with scratch.open("wb") as file:
        file.seek(128 if bare else 8 + _HEADER_BYTES)
        tracks: dict[str, list[Values]] = {"loudness": [], "pitch": []}
        for part in parts:
            kind = "<i8" if part.values.dtype.kind in "iu" else "<f4"
            file.write(part.values.astype(kind).tobytes())
            tracks["loudness"].append(part.loudness)
            if part.pitch is not None:
                if bare:
                    raise InputError("A .npy file cannot hold a pitch track. Write .safetensors.")
                tracks["pitch"].append(part.pitch)
        joined = {key: np.concatenate(x, dtype="<f4") for key, x in tracks.items() if x}
        shape = len(joined["loudness"]), part.values.shape[1]
        file.writelines([] if bare else (track.tobytes() for track in joined.values()))
        file.seek(0)
        if bare:
            description = {"descr": kind, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, description)
        else:
            shapes = {"features": shape} | {key: track.shape for key, track in joined.items()}
            file.write(_HEADER_BYTES.to_bytes(8, "little") + _header(shapes, part))


def _header(shapes: Mapping[str, tuple[int, ...]], last: Part) -> bytes:
    if last.origin is None:
        raise InputError("These features came from a bare array, so save them as .npy.")
    about = {"format": FORMAT, "samples": last.samples, **last.origin.model_dump()}
    header: dict[str, object] = {"__metadata__": {"wavlm2audio.features": json.dumps(about)}}
    end = 0
    for name, shape in shapes.items():
        units = name == "features" and last.values.dtype.kind in "iu"
        start, end = end, end + (8 if units else 4) * math.prod(shape)
        header[name] = {
            "dtype": "I64" if units else "F32",
            "shape": shape,
            "data_offsets": [start, end],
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
            has_pitch = "pitch" in file.keys()  # noqa: SIM118
            for name, count in [("loudness", 1), *[("pitch", 2)] * has_pitch]:
                if file.get_slice(name).get_shape() != [count * self.frames]:
                    raise ValueError(f"its {name} does not match its frames")
            self.pitch: Values | None = file.get_tensor("pitch") if has_pitch else None

    def read(self, frames: slice) -> Frames:
        start, stop, _ = frames.indices(self.frames)
        # Opened anew each time, so that the pages already read leave memory.
        with reading(self.path, "features"), safe_open(self.path, "np") as file:
            return Frames(*(file.get_slice(key)[start:stop] for key in ("features", "loudness")))


def map_array(path: Path) -> NDArray[Any]:
    """A .npy file, or a .pt file of one tensor, without reading it."""
    with reading(path, "features"):
        if path.suffix.lower() != ".pt":
            array: NDArray[Any] = np.lib.format.open_memmap(path, "r")
            return array
        import torch

        saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        if not isinstance(saved, torch.Tensor):
            raise InputError(f"{path} holds a {type(saved).__name__}. Save one tensor in it.")
        return to_numpy(saved)


def opener(path: Path) -> Callable[[], NDArray[Any]]:
    """A .npy file is mapped anew for each block, so that the pages already read leave memory."""
    array = map_array(path)  # A tensor may have had to be converted, which is done once.
    return partial(map_array, path) if isinstance(array, np.memmap) else lambda: array


def time_first(array: NDArray[Any], frame: tuple[int, ...], usual: int) -> NDArray[Any]:
    """Time is the axis without which the array is shaped as a `frame`, and `usual` if two are."""
    squeezed = array.squeeze()
    squeezed = squeezed[None] if squeezed.shape == frame else squeezed
    for axis in sorted(range(squeezed.ndim), key=lambda axis: axis != usual):
        if (turned := np.moveaxis(squeezed, axis, 0)).shape[1:] == frame and len(turned):
            return turned
    wanted = ", ".join(["frames", *map(str, frame)])
    raise InputError(f"The array is shaped {array.shape}, and the model reads ({wanted}).")


def write_layers(scratch: Path, parts: Iterable[Part], layers: int) -> None:
    """Frames that hold layers side by side, as a (layers, frames, width) array."""
    with tempfile.TemporaryDirectory() as folder:
        write(joined := Path(folder, "joined"), parts, ".npy")
        frames, width = np.lib.format.open_memmap(joined, "r").shape
        description = {"descr": "<f4", "fortran_order": False}
        with scratch.open("wb") as file:
            shape = layers, frames, width // layers
            np.lib.format.write_array_header_1_0(file, description | {"shape": shape})
            for layer, start in itertools.product(range(layers), range(0, frames, 5000)):
                rows = np.lib.format.open_memmap(joined, "r")[start : start + 5000]
                file.write(np.split(rows, layers, 1)[layer].tobytes())
