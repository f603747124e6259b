"""Carries audio from one device's clock, through a stream, to another's, with a bounded delay."""

import queue
import threading
from collections.abc import Callable

import numpy as np
import soxr

from wavlm2audio.dsp.levels import rms
from wavlm2audio.dsp.waveform import Samples

_SLACK_SECONDS = 0.15  # On top of the margin, before anything is dropped.
_PATIENCE_SECONDS = 3


def resampler(rate: float, wanted: float) -> Callable[[Samples], Samples]:
    """soxr's higher qualities hold back tens of milliseconds."""
    if rate == wanted:
        return lambda block: block
    return soxr.ResampleStream(rate, wanted, 1, quality="LQ").resample_chunk  # type: ignore[no-any-return]


class Relay:
    """The devices call `record` and `play` in their own threads, and the program calls `work`."""

    def __init__(
        self,
        convert: Callable[[Samples], Samples],
        input_rate: float,
        output_rate: float,
        margin: float,
    ) -> None:
        """`margin` is the seconds of output kept in hand, against blocks that come late."""
        self.convert, self.input_rate, self.output_rate = convert, input_rate, output_rate
        self._margin, self._limit = margin * output_rate, margin + _SLACK_SECONDS
        self._recorded: queue.SimpleQueue[Samples] = queue.SimpleQueue()
        self._ready, self._lock = np.zeros(0, np.float32), threading.Lock()
        self._playing, self._waited = False, 0
        self.dropouts, self.dropped_seconds = 0, 0.0
        self.input_level = self.output_level = 0.0

    @property
    def buffered_seconds(self) -> float:
        return len(self._ready) / self.output_rate

    def record(self, block: Samples) -> None:
        self._recorded.put(block)

    def work(self) -> None:
        """Converts what has been recorded. Raises `queue.Empty` if the device has stopped."""
        blocks = [self._recorded.get(timeout=_PATIENCE_SECONDS)]
        while not self._recorded.empty():
            blocks.append(self._recorded.get())
        samples = self._bounded(np.concatenate(blocks), self.input_rate)
        self.input_level = rms(samples)
        if len(made := self.convert(samples)):
            self.output_level = rms(made)
            with self._lock:
                self._ready = self._bounded(np.concatenate([self._ready, made]), self.output_rate)

    def _bounded(self, samples: Samples, rate: float) -> Samples:
        if len(samples) <= self._limit * rate:
            return samples
        kept = round((self._limit - _SLACK_SECONDS / 2) * rate)
        self.dropouts += 1
        self.dropped_seconds += (len(samples) - kept) / rate
        return samples[-kept:]

    def play(self, count: int) -> Samples:
        with self._lock:
            if not self._playing and len(self._ready):
                self._playing, self._waited = self._waited >= self._margin, self._waited + count
            block = self._ready[: count * self._playing]
            self._ready = self._ready[len(block) :]
            if self._playing and len(block) < count:
                self._playing, self._waited, self.dropouts = False, 0, self.dropouts + 1
        return np.pad(block, (0, count - len(block)))
