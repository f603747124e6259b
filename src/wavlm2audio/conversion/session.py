"""One recording's conversion, a chunk at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wavlm2audio.conversion import flow, knn, linear
from wavlm2audio.conversion.model import ConverterModel
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.conversion.transport import Gaussian, transport
from wavlm2audio.dsp import pulses
from wavlm2audio.dsp.waveform import RATE, STEP
from wavlm2audio.generators import source_filter
from wavlm2audio.model.config import CHUNKS
from wavlm2audio.settings import Method

_SEAM = round(CHUNKS.overlap * RATE / 2)
_ENOUGH_STEPS = 350
# Regression flattens the envelopes. Only their dips are deepened: higher peaks change the voice.
_DEEPENING = 0.35


def _axes(like: Tensor) -> Tensor:
    return torch.from_numpy(source_filter.envelope_axes()).to(like)


def _voiced_steps(speech: Speech) -> float:
    return float(speech.contour[:, 1].sum())


def _step_weights(speech: Speech) -> Tensor:
    return speech.weights.repeat_interleave(2) / 2


@dataclass(frozen=True)
class Target:
    speech: Speech
    envelopes: Gaussian  # What the decoder makes of the target's own frames.

    @classmethod
    @torch.no_grad()
    def of(cls, speech: Speech, model: ConverterModel) -> "Target":
        envelopes = model.decoder.envelope(speech.mel[None], speech.contour[None])[0][0]
        return cls(speech, Gaussian.of(envelopes @ _axes(envelopes), _step_weights(speech)))


class Session:
    """Remembers the chunk with the most speech, to steady what it estimates of the speaker."""

    def __init__(
        self, model: ConverterModel, target: Target, method: Method, strength: float, seed: int
    ) -> None:
        self.model, self.target, self.method, self.strength = model, target, method, strength
        self.random = torch.Generator().manual_seed(seed % 2**63)
        self.context: list[Speech] = []
        self.seam_phase: float | None = None

    @torch.no_grad()
    def __call__(self, states: Tensor, audio: Tensor) -> Tensor:
        """(layers, frames, width) to samples."""
        chunk, decoder = self.model.speech(states, audio), self.model.decoder
        source = Speech.joined([*self.context, chunk])
        wanted = self.target.speech.shifted_pitch(source)
        self.context = [max([*self.context, chunk], key=_voiced_steps)]
        if _voiced_steps(chunk) >= _ENOUGH_STEPS:  # Only its pitch needs steadying.
            source, wanted = chunk, wanted[-len(chunk.contour) :]
        mel = source.mel.lerp(self._mel(source, wanted), self.strength)
        contour = source.contour.lerp(wanted, self.strength)
        envelope, periodic = (part[0] for part in decoder.envelope(mel[None], contour[None]))
        axes = _axes(envelope)
        moved = transport(envelope @ axes, _step_weights(source), self.target.envelopes) @ axes.T
        moved = moved - _DEEPENING * (moved.mean(0) - moved).relu()
        own = slice(-len(chunk.contour), None)
        shape = source_filter.Filter(
            envelope.lerp(moved, self.strength)[None, own],
            periodic[None, own].sigmoid(),
            self._pulses(contour[None, own]),
        )
        return decoder.render(shape)[0]

    def _mel(self, source: Speech, contour: Tensor) -> Tensor:
        target = self.target.speech
        if self.method == "attention":
            memory = self.model.attention.remember(target.reference)
            centred = source.mel - source.mean_mel
            return self.model.attention(source.keys[None], centred[None], contour[None], memory)[0]
        matches = target.match(source.keys)
        if self.method == "linear":
            return linear.convert(source, target, matches)
        draft = knn.convert(source, target, matches, self.model.config.half_trusted)
        if self.method == "knn":
            return draft
        return flow.convert(draft, contour, target, matches, self.model.flow, self.random)

    def _pulses(self, contour: Tensor) -> Tensor:
        """In step with the last chunk's where the two are cross-faded."""
        period = source_filter.periods(contour)
        turns = pulses.turns(period)
        phase = 0.0 if self.seam_phase is None else self.seam_phase - float(turns[0, _SEAM])
        self.seam_phase = (phase + float(turns[0, -_SEAM:][0])) % 1
        return pulses.pulses(period, turns + phase, STEP)
