"""Output at other rates than 16 kHz, with a predicted band above 8 kHz."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
import soxr
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from wavlm2audio.dsp import loudness, spectrum
from wavlm2audio.dsp.waveform import MAX_RATE, MIN_RATE, RATE, STEP, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.generators import high_band
from wavlm2audio.generators.high_band import FULL_RATE, FULL_STEP, HighBand
from wavlm2audio.model.config import HighBandConfig
from wavlm2audio.nn.history import History
from wavlm2audio.storage import models

CONFIG = "high_band.json"
_CONTEXT = spectrum.SIZE - STEP
_FLOOR_STEPS = 150
_PAUSE_CUT = 3.5  # 15 dB, where a step is no louder than the noise around it.
_CONTRAST = 0.9, 2.2  # From 4 to 10 dB over that noise, the cut fades out.
# In a pause 10 to 25 dB under the speech, noise that came and went would be heard as pumping.
_DEPTHS = [0.9, 2.3, 5.8, 6.9], [1, 0.3, 0.3, 1]
_PART = 10 * RATE


def build(config: HighBandConfig) -> HighBand:
    return HighBand(config.width, config.blocks)


@cache
def load(model: str | Path = "high-band") -> HighBand:
    return models.load(build, HighBandConfig, model, CONFIG).requires_grad_(False)


def check_rate(rate: object) -> int:
    if not (isinstance(rate, int | np.integer) and MIN_RATE <= rate <= MAX_RATE):
        raise InputError(
            f"The rate must be a whole number from {MIN_RATE} to {MAX_RATE}: {rate!r}."
        )
    return int(rate)


class _HighNoise:
    """From 16 kHz speech to the band above it at FULL_RATE, as far as whole windows reach."""

    def __init__(self, network: HighBand) -> None:
        self.network, self.history = network, History()
        self.pending = np.zeros(_CONTEXT // 2, np.float32)
        self.step, self.recent = 0, np.full((_FLOOR_STEPS, 2), np.nan, np.float32)

    def _quietened(self, low: Tensor) -> Tensor:
        levels = torch.cat([low[0].logsumexp(-1, True), high_band.top_level(low[0])], -1)
        levels = self.history.extended("levels", levels.exp()[None], 2)[0].unfold(0, 3, 1)
        smooth = levels.mean(-1).log().numpy()
        known = smooth + np.where(np.arange(len(smooth)) + self.step < 3, np.nan, 0)[:, None]
        joined = np.concatenate([self.recent, known])
        self.recent = joined[-_FLOOR_STEPS:]
        windows = sliding_window_view(joined.T.copy(), _FLOOR_STEPS + 1, 1)
        over = np.nan_to_num(smooth - np.fmin.reduce(windows, -1).T).max(-1)
        under = np.nan_to_num(np.fmax.reduce(windows[0], -1) - smooth[:, 0])
        cuts = np.interp(over, _CONTRAST, [_PAUSE_CUT, 0]) * np.interp(under, *_DEPTHS)
        return torch.from_numpy(cuts).float()[:, None]

    @torch.no_grad()
    def __call__(self, samples: Samples) -> Samples:
        samples = np.concatenate([self.pending, samples])
        steps = max(0, (len(samples) - _CONTEXT) // STEP)
        self.pending = samples[steps * STEP :]
        if not steps:
            return samples[:0]
        low = high_band.low_levels(torch.from_numpy(samples)[None], 0)
        gains = ((self.network(low, self.history) - self._quietened(low)) / 2).exp()
        pairs = self.history.extended("gains", gains, 1)[0].unfold(0, 2, 1).mT.numpy()
        noises = high_band.noises()
        ends = pairs @ noises[np.arange(self.step, self.step + steps) % len(noises)]
        ramp = np.linspace(0, 1, FULL_STEP, dtype=np.float32)
        # Each stretch runs from the last step's centre to this one's.
        made: Samples = (ends[:, 0] + (ends[:, 1] - ends[:, 0]) * ramp).ravel()
        made, self.step = made[0 if self.step else FULL_STEP // 2 :], self.step + steps
        return made


class Widener:
    """Takes blocks at `source`, and gives them at `rate`, lined up and as long."""

    def __init__(self, source: int, rate: int | None, network: HighBand | None = None) -> None:
        self.source, self.rate = source, source if rate is None else check_rate(rate)
        widens = self.source == RATE and self.rate > RATE
        self._noise = _HighNoise(network or load()) if widens else None
        middle = FULL_RATE if widens else source
        self._resamplers = [
            None if old == new else soxr.ResampleStream(old, new, 1)
            for old, new in ((source, middle), (middle, self.rate))
        ]
        self._low = self._high = np.zeros(0, np.float32)

    def _resampled(self, stage: int, samples: Samples, last: bool) -> Samples:
        resampler = self._resamplers[stage]
        return resampler.resample_chunk(samples, last) if resampler else samples

    def push(self, samples: Samples, *, last: bool = False) -> Samples:
        made = self._resampled(0, samples, last)
        if self._noise:
            high = self._noise(np.pad(samples, (0, 2 * spectrum.SIZE * last)))
            low, high = np.concatenate([self._low, made]), np.concatenate([self._high, high])
            count = min(len(low), len(high))
            made, self._low, self._high = low[:count] + high[:count], low[count:], high[count:]
        made = self._resampled(1, made, last)
        if self.rate == self.source or not len(made) or np.abs(made).max() < 1:
            return made
        return loudness.limited(torch.from_numpy(made)[None])[0].numpy()

    def stream(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        for block in blocks:
            for start in range(0, len(block), _PART):
                yield self.push(block[start : start + _PART])
        yield self.push(np.zeros(0, np.float32), last=True)
