"""The end of a live stream: from envelopes to samples, at the source's level."""

from torch import Tensor
from torch.nn import functional

from wavlm2audio.dsp import loudness, pulses, spectrum
from wavlm2audio.dsp.waveform import STEP
from wavlm2audio.generators import source_filter
from wavlm2audio.generators.source_filter import AHEAD, EDGE_STEPS, Filter, SourceFilter
from wavlm2audio.nn.history import History

MARGIN = (spectrum.SIZE - STEP) // 2  # Samples that still wait for a later step's window.
_KEPT_STEPS = 3
_FORGETTING = 0.18  # For each block: about a syllable's memory.
_MOST_MEMORY = 30  # Against a new block, or loud speech would set the gain long after it.
_MOST_GAIN, _MOST_EXCESS = 2, 3  # Ratios of amplitude.


class Synthesiser:
    """Renders each block's steps again with a few before them, on one pulse train and noise."""

    def __init__(self, decoder: SourceFilter) -> None:
        self.decoder, self.history = decoder, History()
        self.phase, self.first_step = 0.0, 0

    def __call__(self, envelope: Tensor, periodic: Tensor, contour: Tensor) -> Tensor:
        """The contour leads the rest by the decoder's look-ahead, which its pulses need."""
        assert 2 * AHEAD == EDGE_STEPS
        steps, extended = envelope.shape[1], self.history.extended
        period = source_filter.periods(extended("contour", contour, _KEPT_STEPS + 2 * EDGE_STEPS))
        turns = pulses.turns(period)
        # The first step's pitch is held, not interpolated, so the phase is pinned after it.
        turns = turns - turns[0, STEP] + self.phase
        self.phase = float(turns[0, (steps + 1) * STEP]) % 1
        shape = Filter(
            extended("envelope", envelope, _KEPT_STEPS),
            extended("periodic", periodic, _KEPT_STEPS).sigmoid(),
            pulses.pulses(period, turns, STEP)[:, EDGE_STEPS:-EDGE_STEPS],
        )
        made = self.decoder.render(shape, self.first_step)
        self.first_step += steps
        return made[:, -MARGIN - steps * STEP : -MARGIN]


class Follower:
    """Keeps the output at the source's level over a syllable. Pauses are never turned up far."""

    def __init__(self, delay: int) -> None:
        self.delay, self.history = delay, History()
        self.wanted = self.found = 0.0

    def __call__(self, made: Tensor, source: Tensor) -> Tensor:
        length = made.shape[1]
        around = self.history.extended(self, source, self.delay + STEP)[:, : length + 2 * STEP]
        wanted, found = (float(x.square().mean()) + 1e-24 for x in (around[:, STEP:-STEP], made))
        kept = min(1 - _FORGETTING, _MOST_MEMORY * wanted / (self.wanted + 1e-24))
        self.wanted, self.found = kept * self.wanted + wanted, kept * self.found + found
        made_power, source_power = (x.reshape(1, -1, STEP).var(-1) for x in (made, around))
        ceilings = (
            _MOST_EXCESS * (functional.max_pool1d(source_power, 3, 1) / (made_power + 1e-24)).sqrt()
        )
        gains = ceilings.clamp(max=min((self.wanted / self.found) ** 0.5, _MOST_GAIN))
        knots = self.history.extended("gains", gains, 1)[:, None]
        ramp = functional.interpolate(knots, length + 1, mode="linear", align_corners=True)
        return loudness.limited(made * ramp[:, 0, 1:])
