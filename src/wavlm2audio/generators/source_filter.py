"""Speech as pulses and noise through a predicted filter, for features that have lost the phase.

The network shapes only the envelope. The harmonics come from a pitch contour, so they stay sharp
where frames have been averaged.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp import pitch, spectrum
from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.pulses import pulses, turns, unit_spectrum
from wavlm2audio.dsp.waveform import RATE, STEP
from wavlm2audio.generators.spectral import NOISE_FRAMES
from wavlm2audio.nn.blocks import SMALL, Stack
from wavlm2audio.nn.history import History
from wavlm2audio.nn.layers import Linear, full_precision

AHEAD = 1  # Frames.
EDGE_STEPS = 2  # How far a step's window reaches into the others.
_KNOTS = 96, 12  # Of the envelope, and of the share of it that is periodic.


class Filter(NamedTuple):
    log_envelope: Tensor  # (batch, steps, bins), of audio whose RMS is 1.
    periodic: Tensor  # (batch, steps, bins): the share of the power that the pulses carry.
    pulses: Tensor  # (batch, steps, bins, 2), with a mean power of 1.

    @property
    def log_magnitude(self) -> Tensor:
        """What `SourceFilter.render` gives on average."""
        mix = self.periodic * spectrum.power(self.pulses) + (1 - self.periodic)
        return self.log_envelope + (mix + 1e-6).log() / 2


@cache
def _spread(knots: int) -> np.ndarray:
    """(knots, bins): interpolates between knots that are closer at low frequencies."""
    scale = np.log(np.linspace(0, RATE / 2, spectrum.BINS) + 1000)
    places = np.linspace(scale[0], scale[-1], knots)
    return np.stack([np.interp(scale, places, row) for row in np.eye(knots)]).astype(np.float32)


@cache
def envelope_axes() -> np.ndarray:
    """(bins, knots): an orthonormal basis of the envelopes that can be predicted."""
    return np.linalg.qr(_spread(_KNOTS[0]).T)[0]


@cache
def _minimum_phase() -> np.ndarray:
    """(bins, bins): from a log-magnitude to the phase of the causal filter that has it."""
    cepstra = np.fft.irfft(np.eye(spectrum.BINS))[:, : spectrum.SIZE // 2]
    return (2 * np.fft.rfft(cepstra, spectrum.SIZE).imag).astype(np.float32)


@cache
def _noise() -> np.ndarray:
    """This generator's stream never changes."""
    return np.random.RandomState(0).standard_normal(2 * NOISE_FRAMES * STEP).astype(np.float32)


def _constant(array: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(array).to(like.device)


def periods(contour: Tensor) -> Tensor:
    """At each sample, in samples."""
    octaves = functional.interpolate(contour[:, None, :, 0], scale_factor=STEP, mode="linear")
    return RATE / pitch.hertz(octaves[:, 0])


class SourceFilter(nn.Module):
    def __init__(self, inputs: int, *, width: int, blocks: int, bounded: bool = False) -> None:
        """A `bounded` one reads AHEAD later frames and no more, so it can run live."""
        super().__init__()
        self.entry, self.tones = Linear(inputs, width), Linear(2 * pitch.EMBEDDING, width)
        self.frames = Stack(width, blocks, AHEAD if bounded else None)
        self.split = Linear(width, 2 * (fine := width * 5 // 8))
        self.steps, self.norm = Stack(fine, 1, 0 if bounded else None), nn.LayerNorm(fine)
        self.exit = Linear(fine, sum(_KNOTS), gain=SMALL)

    def envelope(
        self, features: Tensor, contour: Tensor, history: History | None = None
    ) -> tuple[Tensor, Tensor]:
        """The log-envelope, and the logit of its periodic share."""
        batch, frames, _ = features.shape
        tones, voicing = pitch.embedded(contour), contour[..., 1:]
        x = self.entry(features).float() + self.tones(tones.reshape(batch, frames, -1))
        x = self.split(self.frames(x, None, history)).float().reshape(batch, 2 * frames, -1)
        x = self.steps(x, None, history)
        voicing = voicing if history is None else history.delayed(self, voicing, 2 * AHEAD)
        envelope, periodic = self.exit(self.norm(x)).float().split(_KNOTS, -1)
        with full_precision(x):
            envelope, periodic = (
                knots @ _constant(_spread(knots.shape[-1]), x) for knots in (envelope, periodic)
            )
            return (2 * envelope).clamp(max=7), 2 * periodic + 5 * voicing - 3

    def predict(self, features: Tensor, contour: Tensor) -> Filter:
        envelope, periodic = self.envelope(features, contour)
        period = periods(contour)
        return Filter(envelope, periodic.sigmoid(), pulses(period, turns(period), STEP))

    def render(self, shape: Filter, first_step: int = 0) -> Tensor:
        envelope, periodic, source = shape
        with full_precision(envelope):
            start, end = first_step - EDGE_STEPS, first_step + envelope.shape[1] + EDGE_STEPS
            samples = _noise()[np.arange(start * STEP, end * STEP) % len(_noise())]
            noise = unit_spectrum(_constant(samples[None], envelope), STEP)[
                :, EDGE_STEPS:-EDGE_STEPS
            ]
            angle = envelope.detach() @ _constant(_minimum_phase(), envelope)
            (real, imaginary), cos, sin = source.unbind(-1), angle.cos(), angle.sin()
            delayed = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
            gain = envelope.exp()
            mix = spectrum.scaled(delayed, gain * (periodic + 1e-6).sqrt())
            mix = mix + spectrum.scaled(noise, gain * (1 - periodic + 1e-6).sqrt())
            return spectrum.Inverse(mix, STEP)(mix) * REFERENCE

    def forward(self, features: Tensor, contour: Tensor) -> Tensor:
        """(batch, frames, inputs) and its contour to (batch, 320 frames)."""
        return self.render(self.predict(features, contour))
