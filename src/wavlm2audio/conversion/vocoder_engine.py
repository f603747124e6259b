"""Conversion in any vocoder's own features, as the paper's second stage does it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from wavlm2audio.conversion import space
from wavlm2audio.conversion.controls import Controls, mixed
from wavlm2audio.conversion.session import Engine, Speak, at_places
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.conversion.transport import Gaussian, transport
from wavlm2audio.conversion.voice import HOP, Voice
from wavlm2audio.dsp import loudness, pitch
from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.features import Features
from wavlm2audio.model.config import Rates
from wavlm2audio.model.module import NO_PITCH
from wavlm2audio.settings import Method
from wavlm2audio.vocoder import Vocoder

_MAPPED_AXES = 96  # Seconds of speech cannot estimate a covariance in more.


@dataclass(frozen=True, eq=False)
class Target:
    speech: Speech  # Its content is the vocoder's features.

    @cached_property
    def axes(self) -> Tensor:
        """The features' widest directions."""
        covariance = Gaussian.of(self.speech.content, self.speech.weights).covariance
        axes: Tensor = torch.linalg.eigh(covariance.cpu())[1][:, -_MAPPED_AXES:]
        return axes.to(covariance)

    def matched(self, source: Speech) -> Tensor:
        return self.speech.content[self.speech.match(source.keys).places].mean(1)

    def mapped(self, source: Speech) -> Tensor:
        own, wanted = (side.content - side.mean_content for side in (source, self.speech))
        goal, rows = Gaussian.of(wanted @ self.axes, self.speech.weights), own @ self.axes
        moved = transport(rows, source.weights, goal)
        return own + (moved - rows) @ self.axes.T + self.speech.mean_content


class VocoderEngine(Engine[Target]):
    def __init__(self, vocoder: Vocoder) -> None:
        if vocoder.config.rates != Rates():
            raise InputError("Only a vocoder at 16 kHz, with 50 frames a second, can convert.")
        if vocoder.config.units or vocoder.config.arrays:
            raise InputError("Only a vocoder with an encoder, and without units, can convert.")
        self.vocoder, self.runtime = vocoder, vocoder.runtime

    def fingerprint(self) -> str:
        return self.vocoder.fingerprint()

    def encode(self, speech: Samples) -> Voice:
        """Without states: many layers of them would be large, and other models read others."""
        encoder = self.vocoder.config.reads
        return Voice(speech, torch.zeros(len(encoder.layers), 0, encoder.width), encoder)

    def reads(self, voice: Voice) -> bool:
        return True

    def describe(self, voice: Voice) -> Target:
        return Target(self.analyse(torch.tensor(voice.speech, device=self.runtime.device)))

    def analyse(self, audio: Tensor) -> Speech:
        features = torch.tensor(self.vocoder.encode(audio, RATE).values, device=audio.device)
        audio = loudness.at_reference(audio[None], HOP)
        return Speech(features, space.log_mel_frames(audio)[0], pitch.track(audio)[0])

    def method(self, controls: Controls, seconds: float) -> Method:
        if controls.method not in ("auto", "knn", "linear"):
            raise InputError(f"A vocoder converts by knn or linear, not by {controls.method}.")
        if (controls.pitch or controls.keep_pitch) and not self.vocoder.takes_pitch:
            raise InputError(NO_PITCH)
        return "knn" if controls.method == "auto" else controls.method

    def speaker(self, mix: Sequence[tuple[Target, float]], controls: Controls) -> Speak:
        convert = Target.matched if controls.method == "knn" else Target.mapped

        def speak(source: Speech, contour: Tensor, places: Tensor) -> Tensor:
            values = mixed(source.content, [(convert(to, source), weight) for to, weight in mix])
            values = at_places(values, (places.view(-1, 2).mean(1) - 0.5) / 2)
            levels = np.full(len(values), REFERENCE, np.float32)
            features = Features(values.cpu().numpy(), levels, self.vocoder.origin)
            if self.vocoder.takes_pitch:
                features.pitch = pitch.as_hertz(at_places(contour, places)).cpu().numpy()
            return torch.tensor(self.vocoder.decode(features), device=values.device)

        return speak
