"""Conversion as the speech comes, in blocks of 60 ms.

Every part keeps its own state and reads a bounded way ahead, so each block costs the same.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wavlm2audio.conversion import attention, envelopes, running
from wavlm2audio.conversion.controls import Controls, mixed
from wavlm2audio.conversion.live_output import MARGIN, Follower, Synthesiser
from wavlm2audio.conversion.mel_engine import MelEngine, Target
from wavlm2audio.conversion.speaker import in_range
from wavlm2audio.conversion.voice import HOP
from wavlm2audio.dsp import pitch
from wavlm2audio.dsp.waveform import RATE, STEP, Samples, from_array
from wavlm2audio.encoders import causal
from wavlm2audio.errors import InputError
from wavlm2audio.generators import source_filter
from wavlm2audio.inference.bandwidth import Widener, check_rate
from wavlm2audio.nn.history import History

BLOCK = causal.BLOCK * HOP
_STEPS = BLOCK // STEP
_DELAY = causal.MARGIN + (causal.AHEAD + attention.AHEAD + source_filter.AHEAD) * HOP + MARGIN
_RESAMPLING_SECONDS = 0.1
_TRACKED = 48 * STEP
_NEW = slice(-2 * causal.AHEAD - _STEPS, -2 * causal.AHEAD)  # The steps that the features are of.
_MOST_FRAMES = 2000  # Of a reference: each block reads all of them.
_FITTED_STEPS, _REFIT_STEPS = 1500, 8 * _STEPS
# A map that is fitted to a few words garbles the next ones, whose phonemes it has not met.
_HALF_TRUSTED_STEPS = 500


class Live:
    """Takes 16 kHz audio. The output lines up with the input, and is as long."""

    def __init__(
        self,
        engine: MelEngine,
        mix: Sequence[tuple[Target, float]],
        controls: Controls,
        rate: int | None,
    ) -> None:
        self.sample_rate = RATE if rate is None else check_rate(rate)
        # The most input that is ever held back, in seconds.
        self.latency = (_DELAY + BLOCK - 1) / RATE + _RESAMPLING_SECONDS * (
            self.sample_rate != RATE
        )
        self._start = partial(_Stream, engine, mix, controls)
        self._start()(np.zeros(BLOCK, np.float32))  # The first block packs the weights.
        self._reset()

    def _reset(self) -> None:
        self._stream, self._pending = self._start(), np.zeros(0, np.float32)
        self._early = _DELAY  # Output samples that come before the input's first.
        self._owed, self._widener = 0, Widener(RATE, self.sample_rate)

    def push(self, block: Any) -> Samples:
        """Returns whatever is ready, which may be nothing."""
        if not len(block):
            return np.zeros(0, np.float32)
        if np.shape(block)[1:] == (2,):  # A block may have fewer samples than channels.
            raise InputError("Live conversion takes mono blocks.")
        samples = from_array(block, RATE)
        self._owed += len(samples)
        return self._widener.push(self._convert(samples))

    def flush(self) -> Samples:
        """Returns the rest. The next block starts a new stream."""
        rest = self._widener.push(self._convert(np.zeros(_DELAY + BLOCK, np.float32)), last=True)
        self._reset()
        return rest

    def _convert(self, samples: Samples) -> Samples:
        samples = np.concatenate([self._pending, samples])
        blocks, self._pending = np.split(samples, [len(samples) // BLOCK * BLOCK])
        made = np.concatenate([blocks[:0], *map(self._stream, blocks.reshape(-1, BLOCK))])
        ready: Samples = made[self._early :][: self._owed]
        self._early, self._owed = max(0, self._early - len(made)), self._owed - len(ready)
        return ready


class _Stream:
    """From each block to as many samples, _DELAY late."""

    def __init__(
        self, engine: MelEngine, mix: Sequence[tuple[Target, float]], controls: Controls
    ) -> None:
        self.runtime, self.controls, self.mix = engine.runtime, controls, mix
        self.model, encoder = engine.for_live
        self.encoder, self.history = causal.CausalEncoder(encoder), History()
        self.level, self.hum, self.pitch = running.Level(), running.Hum(), running.PitchRange()
        prior = mix[0][0].speech.mean_content if mix else self.model.mean[-encoder.width :]
        self.mean_content = running.Mean(prior)
        self.mean_mel = running.Mean(torch.zeros_like(self.model.mean_spectrum))
        self.memories = [to.memory and to.memory.thinned(_MOST_FRAMES) for to, _ in mix]
        self.histories = [History() for _ in mix]
        self.offset: float | None = None
        self.spoken: list[Tensor] = []
        self.fitted_steps = 0
        self.correct: Callable[[Tensor], Tensor] = lambda envelope: envelope
        self.synthesiser, self.follower = Synthesiser(self.model.decoder), Follower(_DELAY)

    @torch.inference_mode()
    def __call__(self, block: Samples) -> Samples:
        mean = float(block.mean())
        self.offset = mean if self.offset is None else self.offset + (mean - self.offset) / 16
        source = torch.tensor(block[None] - np.float32(self.offset), device=self.runtime.device)
        gain = self.level.gain(float(block.var()))
        recent = self.history.extended("audio", source, _TRACKED + causal.MARGIN - BLOCK)
        own = pitch.track(
            recent[:, : -causal.MARGIN] * gain, lambda low: self.hum.estimate(low[:, _NEW], gain)
        )[0, _NEW]
        self.level.judge(float(own[:, 1].mean()))
        with self.runtime.autocast():
            states = self.encoder(recent, gain, is_speech=self.level.speaking)[:, 0]
        mel, contour = self._convert(states, own)
        envelope, periodic = self.model.decoder.envelope(mel, contour, self.history)
        made = self.synthesiser(self._corrected(envelope[0])[None], periodic, contour)
        return self.follower(made / gain, source)[0].cpu().numpy()

    def _convert(self, states: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """The converted mel frames and their contour, attention.AHEAD frames later."""
        assert self.model.attention
        content, mel = states[-1].float(), self.model.mel(states)
        if self.level.speaking:
            self.mean_content.add(content)
            self.mean_mel.add(mel)
            self.pitch.add(own)
        ranges = ((target.speech.pitch, weight) for target, weight in self.mix)
        moved = [(in_range(own[:, 0], self.pitch.estimate(own, to), to), w) for to, w in ranges]
        contour = self.controls.contour(own, moved)[None]
        keys = functional.normalize(content - self.mean_content.value, dim=-1)[None]
        given = keys, (mel - self.mean_mel.value)[None], contour
        said = [
            (self.model.attention(*given, memory, history, copying=True), weight)
            for (_, weight), memory, history in zip(
                self.mix, self.memories, self.histories, strict=True
            )
        ]
        return (
            mixed(self.history.delayed("mel", mel[None], attention.AHEAD), said),
            self.history.delayed("contour", contour, 2 * attention.AHEAD),
        )

    def _corrected(self, envelope: Tensor) -> Tensor:
        if self.level.speaking and self.mix:
            self.spoken = [*self.spoken[-_FITTED_STEPS // _STEPS :], envelope]
            self.fitted_steps += _STEPS
            if self.fitted_steps % _REFIT_STEPS == 0:
                sample = torch.cat(self.spoken)
                weights = torch.full_like(sample[:, 0], 1 / len(sample))
                goals = [(target.envelopes, weight) for target, weight in self.mix]
                trust = self.fitted_steps / (self.fitted_steps + _HALF_TRUSTED_STEPS)
                self.correct = envelopes.correction(sample, weights, goals, trust)
        return self.correct(envelope)
