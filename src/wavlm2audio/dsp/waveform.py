"""Audio as arrays: from any channels and rate to mono float32."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from wavlm2audio.errors import InputError

Samples = NDArray[np.float32]

RATE = 16_000  # Of corpora and scores, and of a model unless its configuration says otherwise.
STEP = RATE // 100  # Of pitch and of levels.
MIN_RATE, MAX_RATE = 4_000, 768_000
MAX_CHANNELS = 64
BATCH = "Give one clip at a time, or give the batch to Vocoder.module."


def to_numpy(values: Any) -> NDArray[Any]:
    """An array from an array, a list, or a tensor on any device."""
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = list(map(to_numpy, values))
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"The arrays differ in shape, as those of a batch do. {BATCH}") from error


def checked(channels: Samples, rate: float) -> Samples:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise InputError(f"a rate of {rate} Hz is outside {MIN_RATE} to {MAX_RATE}")
    if len(channels) > MAX_CHANNELS:
        raise InputError(f"there are {len(channels)} channels, and the limit is {MAX_CHANNELS}")
    if not np.isfinite(channels).all():
        raise InputError("some samples are NaN or infinite")
    return channels


def from_array(audio: Any, sample_rate: float, rate: int = RATE) -> Samples:
    """Mono at `rate` from (samples,), (channels, samples) or (samples, channels)."""
    values = to_numpy(audio)
    if values.ndim > 2 or (values.ndim == 2 and min(values.shape) > 2):
        raise InputError(f"Audio shaped {values.shape} is not mono or stereo, but a batch. {BATCH}")
    if not (values.ndim and values.size and values.dtype.kind in "fiu"):
        raise InputError(
            "Audio must be numbers shaped (samples,) or (channels, samples), "
            f"not {values.dtype} shaped {values.shape}."
        )
    channels = np.atleast_2d(_as_floats(values))
    channels = checked(channels.T if len(channels) > channels.shape[1] else channels, sample_rate)
    return within_scale(resample(to_mono(channels, sample_rate), sample_rate, rate))


def _as_floats(values: NDArray[Any]) -> Samples:
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    bits, unsigned = 8 * values.itemsize, values.dtype.kind == "u"
    if bits > 16:  # Lists and wide integers hold 16-bit values as often as 32-bit ones.
        peak = max(int(values.max()), -int(values.min()))
        if unsigned or 1 << 15 < peak <= 1 << 23 or peak > 1 << 31:
            raise InputError(
                f"The scale of {values.dtype} audio that peaks at {peak} is ambiguous. "
                "Divide it by its full scale, to give floats from -1 to 1."
            )
        bits = 16 if peak <= 1 << 15 else 32
    return np.asarray(values / (1 << (bits - 1)) - unsigned, np.float32)


def within_scale(samples: Samples) -> Samples:
    if samples.size and not samples.std() <= 2:
        raise InputError("The audio is far beyond full scale. Scale float samples to [-1, 1].")
    return samples


def mix_weights(blocks: Iterable[Samples], rate: float) -> Samples:
    return deque(running_mix_weights(blocks, rate), 1)[0]


def running_mix_weights(blocks: Iterable[Samples], rate: float) -> Iterator[Samples]:
    """After each block, an average that leaves out dead channels and turns over opposed ones.

    A faint channel is dead if it is steady, as hiss is, or only a leak from the loudest one.
    """
    covariance: Any = 0
    peaks: Any = 0
    count, size = 0, int(rate) // 20
    for block in blocks:
        x = block - block.mean(1, keepdims=True)
        covariance += np.einsum("it,jt->ij", x, x).astype(np.float64)
        frames = x[:, : x.shape[1] // size * size].reshape(len(x), -1, size)
        peaks = np.maximum(peaks, np.einsum("cft,cft->cf", frames, frames).max(1, initial=0) / size)
        count += x.shape[1]
        power = covariance.diagonal() + 1e-30
        correlation = covariance / np.sqrt(np.outer(power, power))
        own = (peaks > 4 * power / count) & (np.abs(correlation[power.argmax()]) < 0.9)
        live = (power >= 1e-3 * power.max()) | (own & (peaks > 1e-6 * peaks.max()))
        opposed = correlation[live.argmax()] < -0.3
        yield (np.where(opposed, -1, 1) * live / live.sum()).astype(np.float32)


def to_mono(channels: Samples, rate: float, weights: Samples | None = None) -> Samples:
    if len(channels) == 1:
        return np.ascontiguousarray(channels[0])
    weights = mix_weights([channels], rate) if weights is None else weights
    mono: Samples = np.einsum("c,ct->t", weights, channels)
    return mono


def resample(samples: Samples, rate: float, wanted: int = RATE) -> Samples:
    result: Samples = samples if rate == wanted else soxr.resample(samples, rate, wanted)
    return result


def to_pcm(samples: Samples) -> NDArray[np.int16]:
    pcm: NDArray[np.int16] = np.rint(samples * 32768).clip(-32768, 32767).astype("<i2")
    return pcm
