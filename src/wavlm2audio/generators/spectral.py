"""The fast generator: convolutional blocks near the frame rate, then an inverse STFT.

Low layers keep the waveform's phase below about 1 kHz. The trunk recovers that band as a rough
waveform, whose harmonics then guide the magnitudes, and whose phase starts Griffin-Lim.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp import spectrum
from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.padding import stretched, widened
from wavlm2audio.dsp.pitch import track_hertz
from wavlm2audio.generators import losses, postfilter
from wavlm2audio.generators.base import Generator, Losses
from wavlm2audio.generators.excitation import Excitation
from wavlm2audio.generators.losses import COMPRESSION
from wavlm2audio.generators.shortcut import Shortcut
from wavlm2audio.nn.blocks import SMALL, Stack
from wavlm2audio.nn.layers import Linear, Norm, full_precision
from wavlm2audio.nn.regression import whitener

LOW_BINS = 40
# The distance between chunks, so that two of them start from the same phase where they overlap.
NOISE_FRAMES = 468
_NOISE_LEVEL = 0.02
_TRAINING_ITERATIONS = 4
_PITCHED_ITERATIONS = 2  # More would drift from the pulses' phase, and so from an edited pitch.


class Prediction(NamedTuple):
    log_magnitude: Tensor  # (batch, steps, bins), of audio whose RMS is 1. A frame is two steps.
    # (batch, steps, bins, 2): the low band, with its magnitude raised to COMPRESSION, or pulses.
    start: Tensor


def _full_band(low_band: Tensor) -> Tensor:
    return functional.pad(low_band, (0, 0, 0, spectrum.BINS - low_band.shape[2]))


class SpectralGenerator(Generator):
    LOSSES = "magnitude", "bands", "loudness", "phase", "ripple", "modulation"

    mean: Tensor
    whitener: Tensor
    noise: Tensor  # Starts the phase wherever none is predicted.

    def __init__(
        self,
        inputs: int,
        hop: int,
        sample_rate: int,
        *,
        widths: Sequence[int],
        blocks: Sequence[int],
        head_blocks: int,
        iterations: int,
        sharpening: float,
        texture: float,
        pitch: bool,
        shortcut: bool,
    ) -> None:
        """Each width after the first doubles the rate."""
        super().__init__()
        self.step, self.iterations, self.sharpening = hop // 2, iterations, sharpening
        self.texture = texture
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("whitener", torch.zeros(inputs, inputs))
        # This generator's stream never changes.
        noise = np.random.RandomState(0).standard_normal((2 * NOISE_FRAMES, spectrum.BINS, 2))
        self.register_buffer(
            "noise", torch.from_numpy(_NOISE_LEVEL * noise).float(), persistent=False
        )
        self.entry = Linear(inputs, widths[0])
        self.stages = nn.ModuleList(map(Stack, widths, blocks))
        self.splits = nn.ModuleList(Linear(a, 2 * b) for a, b in pairwise(widths))
        self.norm = Norm(widths[-1])
        self.head_width = widths[-1] * 2 ** len(widths) // 4
        self.low_band = Linear(self.head_width, 2 * LOW_BINS, gain=SMALL)
        self.harmonics = Linear(2 * LOW_BINS, self.head_width)
        self.head = Stack(self.head_width, head_blocks)
        self.magnitude = Linear(self.head_width, spectrum.BINS, gain=SMALL)
        self.shortcut = Shortcut(inputs) if shortcut else None
        self.takes_pitch = pitch
        if pitch:
            sizes = widths[0], self.head_width, LOW_BINS
            self.excitation = Excitation(*sizes, self.step, sample_rate)

    @torch.no_grad()
    def standardise(self, frames: Tensor, strength: float) -> None:
        self.mean.copy_(frames.mean(0))
        self.whitener.copy_(whitener(frames, strength=strength, floor=0.01))

    @torch.no_grad()
    def adopt(self, shortcut: Shortcut) -> dict[str, object]:
        self.shortcut = shortcut.to(self.mean.device)
        for weight in self.magnitude.parameters():
            weight.zero_()
        return {"shortcut": True}

    def whitened(self, centred: Tensor) -> Tensor:
        return functional.linear(centred.to(self.whitener.dtype), self.whitener)

    def predict(
        self,
        features: Tensor,
        frames: Tensor | None = None,
        pitch: Tensor | None = None,
        *,
        detached: bool = False,
    ) -> Prediction:
        """`detached` keeps the magnitudes' gradient out of the low band, as training does."""
        batch, steps = features.shape[0], stretched(frames, 2)
        source = None if pitch is None else self.excitation.source(pitch, steps)
        x = self.entry(self.whitened(features - self.mean))
        x = self.stages[0](x if source is None else x + source.embedding, frames)
        for index, split in enumerate(self.splits, 1):
            x = split(x).reshape(batch, 2 * x.shape[1], -1)
            x = self.stages[index](x, stretched(frames, 2**index))
        x = self.norm(x).reshape(batch, -1, self.head_width)
        if source is not None:
            x = self.head(x + self.excitation.harmonics(source), steps)
            made = self._log_magnitude(x, features, frames)
            return Prediction(*self.excitation.shaped(made, x, source))
        low_band = torch.unflatten(widened(self.low_band(x)), -1, (LOW_BINS, 2))
        guide = self._harmonics(low_band.detach() if detached else low_band, steps)
        x = self.head(x + self.harmonics(guide), steps)
        return Prediction(self._log_magnitude(x, features, frames), low_band)

    def _log_magnitude(self, x: Tensor, features: Tensor, frames: Tensor | None) -> Tensor:
        made = widened(self.magnitude(x))
        return (made + self.shortcut(features, frames) if self.shortcut else made).clamp(max=7)

    def _harmonics(self, low_band: Tensor, steps: Tensor | None) -> Tensor:
        """The rough waveform's spectrum, and its rectified copy's, which has every harmonic."""
        strength = (spectrum.power(low_band) + 1e-6).sqrt()
        inverse = spectrum.Inverse(low_band, self.step, steps)
        rough = inverse(_full_band(spectrum.scaled(low_band, strength)))
        rectified = spectrum.power(spectrum.analyse(rough.abs(), self.step)[:, :, :LOW_BINS])
        return torch.cat([strength, (rectified + 1e-8) ** (COMPRESSION / 2)], -1)

    def _noise_like(self, steps: Tensor) -> Tensor:
        return self.noise[torch.arange(steps.shape[1], device=steps.device) % len(self.noise)]

    def _postfiltered(self, log_magnitude: Tensor, *, pitched: bool) -> Tensor:
        if self.shortcut:  # Such features give the valleys and the noise themselves.
            return log_magnitude
        scatter: Tensor | float = 0
        if self.texture:
            share = postfilter.noisiness(log_magnitude, pitched=pitched)
            log_magnitude = postfilter.smooth(log_magnitude, share)
            power = spectrum.power(self._noise_like(log_magnitude)) / (2 * _NOISE_LEVEL**2)
            scatter = self.texture * share * (power + 1e-3).log() / 2
        if self.sharpening:
            log_magnitude = postfilter.sharpen(log_magnitude, self.sharpening)
        return log_magnitude + scatter

    def synthesise(self, made: Prediction, iterations: int, frames: Tensor | None = None) -> Tensor:
        start = _full_band(made.start) + self._noise_like(made.start)
        inverse = spectrum.Inverse(start, self.step, stretched(frames, 2))
        audio = spectrum.griffin_lim(made.log_magnitude.exp(), start, iterations, inverse)
        return audio * REFERENCE

    def forward(
        self, features: Tensor, frames: Tensor | None = None, pitch: Tensor | None = None
    ) -> Tensor:
        log_magnitude, start = self.predict(features, frames, pitch)
        log_magnitude = self._postfiltered(log_magnitude, pitched=pitch is not None)
        iterations = self.iterations if pitch is None else min(self.iterations, _PITCHED_ITERATIONS)
        return self.synthesise(Prediction(log_magnitude, start), iterations, frames)

    def losses(
        self, features: Tensor, target: Tensor, gains: Tensor, pitch: Tensor | None, pitched: float
    ) -> tuple[Losses, Callable[[], Tensor]]:
        free = max(1, len(target) - round(pitched * len(target) * self.takes_pitch))
        parts = [self.predict(features[:free], detached=True)]
        if free < len(target):
            hertz = track_hertz(target[free:]) if pitch is None else pitch[free:]
            parts.append(self.predict(features[free:], None, hertz))
        with full_precision(target):
            made = Prediction(
                torch.cat([part.log_magnitude for part in parts]) + gains[..., None].log(),
                torch.cat([_full_band(part.start) for part in parts]),
            )
            made = made._replace(start=made.start * gains[..., None, None] ** COMPRESSION)
            wanted = losses.target_spectrum(target, self.step)
            terms = losses.magnitude_losses(made.log_magnitude, wanted)
            terms["phase"] = losses.phase_loss(made.start[:free, :, :LOW_BINS], wanted[:free])
            terms["ripple"] = losses.ripple_loss(made.log_magnitude, wanted)
            terms["modulation"] = losses.modulation_loss(made.log_magnitude, wanted)
        return terms, lambda: self.synthesise(made, _TRAINING_ITERATIONS)
