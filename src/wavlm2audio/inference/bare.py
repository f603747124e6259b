"""Reads a bare array, which does not say what made it, as a model's frames."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavlm2audio.errors import InputError
from wavlm2audio.inference import compatibility
from wavlm2audio.inference.chunks import Block
from wavlm2audio.model.config import ModelConfig
from wavlm2audio.model.module import VocoderModule
from wavlm2audio.storage.feature_files import time_first

Opened = Callable[[], NDArray[Any]]  # Called for each block, so that mapped pages leave memory.


class Reader(NamedTuple):
    frames: int  # At the model's own rate.
    samples: int
    read: Callable[[slice], Block]


def reader(opened: Opened, module: VocoderModule) -> Reader:
    if not (module.config.arrays or module.config.units):
        return _hidden_states(opened, module)
    retimer, given = module.retimer, len(_time_first(opened(), module.config))
    count = retimer.length(given)

    def read(frames: slice) -> Block:
        array = _time_first(opened(), module.config)
        return retimer.window(array, *frames.indices(count)[:2]).numpy()

    if not module.config.units:
        starts = range(0, count, max(20, count // 50))
        sample = np.concatenate([read(slice(start, start + 20)) for start in starts])
        compatibility.check_like_training(sample, module.statistics)
    return Reader(count, retimer.length(given, module.rates.output_hop), read)


def _time_first(array: NDArray[Any], config: ModelConfig) -> NDArray[Any]:
    if array.dtype.kind not in ("iu" if config.units else "f"):
        wanted = "integers" if config.units else "floating-point numbers"
        raise InputError(f"The model reads {config.subject}: {wanted}, not {array.dtype}.")
    layout = (config.arrays.shape, config.arrays.time_axis) if config.arrays else ((), 0)
    return time_first(array, *layout)


def _hidden_states(opened: Opened, module: VocoderModule) -> Reader:
    encoder, weights = module.config.reads, np.array(module.origin.weights, np.float32)

    def read(frames: slice) -> NDArray[Any]:
        return compatibility.as_frames_or_stack(opened(), encoder)[..., frames, :]

    def fused(frames: slice) -> Block:
        if (array := read(frames)).ndim == 3:
            own = array if len(array) == len(weights) else array[list(encoder.layers)]
            array = np.einsum("l,ltw->tw", weights, own)
        return array.astype(np.float32)

    count = read(slice(None)).shape[-2]
    if (stack := read(slice(None, None, -(-count // 200)))).ndim == 3:
        compatibility.check_layers(stack)
    sample = fused(slice(None, None, -(-count // 1000)))
    compatibility.check_statistics(sample, module.statistics, encoder)
    return Reader(count, count * module.rates.output_hop, fused)
