"""Conversion with a converter's own networks, in the mel space."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from wavlm2audio.conversion import envelopes, flow, knn, linear
from wavlm2audio.conversion.attention import Memory
from wavlm2audio.conversion.controls import Controls, mixed
from wavlm2audio.conversion.model import ConverterModel
from wavlm2audio.conversion.session import Engine, Speak, at_places, output_overlap
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.conversion.transport import Gaussian, transport
from wavlm2audio.conversion.voice import HOP, Voice
from wavlm2audio.dsp import loudness, pulses
from wavlm2audio.dsp.waveform import STEP, Samples
from wavlm2audio.encoders.base import Encoder
from wavlm2audio.errors import InputError
from wavlm2audio.generators import source_filter
from wavlm2audio.inference.runtime import Runtime
from wavlm2audio.settings import Method
from wavlm2audio.storage import models

_KNN_SECONDS = 5
_PART_FRAMES = 500  # A reference is encoded in parts about as long as a chunk.
NO_ATTENTION = "This model has no attention network, which converters from `train converter` have."


@dataclass(frozen=True, eq=False)
class Target:
    speech: Speech
    envelopes: Gaussian  # What the decoder makes of the target's own frames.
    memory: Memory | None


def _step_weights(speech: Speech) -> Tensor:
    return speech.weights.repeat_interleave(2) / 2


class MelEngine(Engine[Target]):
    def __init__(self, model: ConverterModel, encoder: Encoder, runtime: Runtime) -> None:
        self._plain = model, encoder
        self.model, self.encoder = runtime.prepared(model), runtime.prepared(encoder)
        self.runtime = runtime

    @cached_property
    def for_live(self) -> tuple[ConverterModel, Encoder]:
        (model, encoder), prepared = self._plain, self.runtime.prepared
        return prepared(model, live=True), prepared(encoder, live=True)

    def fingerprint(self) -> str:
        return models.fingerprint(self.model, self.model.config)

    @torch.no_grad()
    def _states(self, audio: Tensor) -> Tensor:
        with self.runtime.autocast():
            states: Tensor = self.encoder(loudness.for_encoder(audio[None], HOP))[:, 0]
        return states

    def _tensor(self, samples: Samples) -> Tensor:
        return torch.tensor(samples, device=self.runtime.device)

    def encode(self, speech: Samples) -> Voice:
        frames = speech.reshape(-1, HOP)
        parts = np.array_split(frames, max(1, round(len(frames) / _PART_FRAMES)))
        states = [self._states(self._tensor(part.ravel())).half().cpu() for part in parts]
        return Voice(speech, torch.cat(states, 1), self.model.config.encoder)

    def reads(self, voice: Voice) -> bool:
        return voice.encoder.gives(self.model.config.encoder) and voice.states.numel() > 0

    @torch.no_grad()
    def describe(self, voice: Voice) -> Target:
        model, states = self.model, voice.states.to(self.runtime.device).split(_PART_FRAMES, 1)
        parts = zip(states, self._tensor(voice.speech).split(_PART_FRAMES * HOP), strict=True)
        speech = Speech.joined([model.speech(*part, is_reference=True) for part in parts])
        own = model.decoder.envelope(speech.mel[None], speech.contour[None])[0][0]
        memory = model.attention.remember(speech.reference) if model.attention else None
        return Target(speech, envelopes.distribution(own, _step_weights(speech)), memory)

    def analyse(self, audio: Tensor) -> Speech:
        return self.model.speech(self._states(audio), audio)

    def method(self, controls: Controls, seconds: float) -> Method:
        if controls.method == "attention" and not self.model.attention:
            raise InputError(NO_ATTENTION)
        if controls.method != "auto":
            return controls.method
        if self.model.attention:
            return "attention"
        return "knn" if seconds >= _KNN_SECONDS else "linear"

    def speaker(self, mix: Sequence[tuple[Target, float]], controls: Controls) -> Speak:
        return _Speaker(self.model, mix, controls)


class _Speaker:
    def __init__(
        self, model: ConverterModel, mix: Sequence[tuple[Target, float]], controls: Controls
    ) -> None:
        self.model, self.mix, self.method = model, mix, controls.method
        self.random = torch.Generator().manual_seed(controls.seed % 2**63)
        self.seam = output_overlap(controls.speed) * HOP // 2
        self.seam_phase: float | None = None

    def __call__(self, source: Speech, contour: Tensor, places: Tensor) -> Tensor:
        decoder = self.model.decoder
        mel = mixed(source.mel, [(self._mel(source, contour, to), w) for to, w in self.mix])
        envelope, periodic = (part[0] for part in decoder.envelope(mel[None], contour[None]))
        goals = [(target.envelopes, weight) for target, weight in self.mix]
        envelope = envelopes.correction(envelope, _step_weights(source), goals)(envelope)
        envelope, periodic, contour = (
            at_places(x, places)[None] for x in (envelope, periodic, contour)
        )
        shape = source_filter.Filter(envelope, periodic.sigmoid(), self._pulses(contour))
        return decoder.render(shape)[0]

    def _mel(self, source: Speech, contour: Tensor, target: Target) -> Tensor:
        if self.method == "attention" and self.model.attention:
            given = source.keys[None], (source.mel - source.mean_mel)[None], contour[None]
            mel = self.model.attention(*given, target.memory, copying=True)[0]
            return transport(mel, source.weights, target.speech.gaussian)
        # A model that predicts its pitch has set its trust by content alone.
        matches = target.speech.match(source.keys, None if self.model.reader else contour)
        if self.method == "linear":
            return linear.convert(source, target.speech, matches)
        draft = knn.convert(source, target.speech, matches, self.model.config.half_trusted)
        if self.method == "knn":
            return draft
        return flow.convert(draft, contour, target.speech, matches, self.model.flow, self.random)

    def _pulses(self, contour: Tensor) -> Tensor:
        """In step with the last chunk's where the two are cross-faded."""
        period = source_filter.periods(contour)
        turns = pulses.turns(period)
        phase = 0.0 if self.seam_phase is None else self.seam_phase - float(turns[0, self.seam])
        self.seam_phase = (phase + float(turns[0, -self.seam :][0])) % 1
        return pulses.pulses(period, turns + phase, STEP)
