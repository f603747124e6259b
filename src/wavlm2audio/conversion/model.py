"""The converter's networks, and their folder on disk."""

from pathlib import Path

import torch
from torch import Tensor, nn

from wavlm2audio.conversion import flow, space
from wavlm2audio.conversion.attention import ReferenceAttention
from wavlm2audio.conversion.flow_network import Flow
from wavlm2audio.conversion.pitch_predictor import PitchPredictor
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.dsp import loudness, pitch
from wavlm2audio.dsp.waveform import STEP
from wavlm2audio.generators.source_filter import SourceFilter
from wavlm2audio.inference.tuning import product
from wavlm2audio.model.config import ConverterConfig
from wavlm2audio.nn.regression import ridge
from wavlm2audio.storage import models

CONFIG = "converter.json"


def _low_layers(states: Tensor) -> Tensor:
    return torch.cat(list(states[:-1]), -1).float()


class ConverterModel(nn.Module):
    """The highest layer read is the content, and the others the timbre."""

    mean: Tensor
    axes: Tensor
    mean_spectrum: Tensor  # The mel space's origin.

    def __init__(self, config: ConverterConfig) -> None:
        super().__init__()
        self.config = config
        width, layers = config.encoder.width, len(config.encoder.layers) - 1
        self.register_buffer("mean", torch.zeros(layers * width))
        self.register_buffer("axes", torch.zeros(space.SIZE, layers * width))
        self.register_buffer("mean_spectrum", torch.zeros(space.SIZE))
        self.reader = PitchPredictor(width, config.reader_width) if config.reader_width else None
        live = config.attention_blocks > 0
        self.decoder = SourceFilter(
            space.SIZE, width=config.width, blocks=config.blocks, bounded=live
        )
        self.flow = Flow(space.SIZE, flow.CONDITIONS, width=config.width, blocks=config.flow_blocks)
        sizes = {"width": config.width, "blocks": config.attention_blocks}
        self.attention = ReferenceAttention(width, **sizes) if live else None

    @torch.no_grad()
    def fit_space(self, states: Tensor, audio: Tensor) -> None:
        """From (layers, batch, frames, width) and its audio."""
        rows, spectra = _low_layers(states).flatten(0, 1), space.log_mel_frames(audio).flatten(0, 1)
        self.mean.copy_(rows.mean(0))
        self.mean_spectrum.copy_(spectra.mean(0))
        self.axes.copy_(ridge(rows, spectra, 3e-3)[0])
        if self.reader:
            self.reader.standardise(states[0].flatten(0, 1).float())

    def mel(self, states: Tensor) -> Tensor:
        """(layers, ..., width) to (..., SIZE)."""
        return product(_low_layers(states) - self.mean, self.axes)

    def centred_mel(self, centred_states: Tensor) -> Tensor:
        return product(_low_layers(centred_states), self.axes)

    @torch.no_grad()
    def speech(self, states: Tensor, audio: Tensor, *, is_reference: bool = False) -> Speech:
        """From (layers, frames, width) and its samples. A source gives only its pitch in those."""
        audio = loudness.at_reference(audio[None], 2 * STEP)
        if is_reference and self.attention:
            mel = space.log_mel_frames(audio)[0] - self.mean_spectrum
        else:
            mel = self.mel(states)
        if self.reader:
            contour = self.reader.contour(states[0], space.vowel_decibels(mel + self.mean_spectrum))
        else:
            contour = pitch.track(audio)[0]
        return Speech(states[-1].float(), mel, contour)

    def save(self, folder: Path, *, half: bool) -> None:
        models.save(self, self.config, folder / CONFIG, half=half)

    @classmethod
    def load(cls, model: str | Path) -> "ConverterModel":
        return models.load(cls, ConverterConfig, model, CONFIG)
