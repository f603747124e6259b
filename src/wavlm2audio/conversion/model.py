"""The converter's networks, and their folder on disk."""

from pathlib import Path

import torch
from torch import Tensor, nn

from wavlm2audio.conversion import flow, space
from wavlm2audio.conversion.flow_network import Flow
from wavlm2audio.conversion.pitch_predictor import PitchPredictor, octaves_near
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.dsp.viterbi import best_path
from wavlm2audio.generators.source_filter import SourceFilter
from wavlm2audio.inference.tuning import product
from wavlm2audio.model.config import ConverterConfig
from wavlm2audio.nn.regression import ridge
from wavlm2audio.storage import models

CONFIG = "converter.json"
_VOICED_DB = 38  # How far under the loudest step a voice may be.


def _low_layers(states: Tensor) -> Tensor:
    return torch.cat(list(states[:-1]), -1).float()


class ConverterModel(nn.Module):
    """The highest layer read is the content, the others the timbre, and the first the pitch."""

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
        self.reader = PitchPredictor(width, config.reader_width)
        self.decoder = SourceFilter(space.SIZE, width=config.width, blocks=config.blocks)
        self.flow = Flow(space.SIZE, flow.CONDITIONS, width=config.width, blocks=config.flow_blocks)

    @torch.no_grad()
    def fit_space(self, states: Tensor, audio: Tensor) -> None:
        """From (layers, batch, frames, width) and its audio."""
        rows, spectra = _low_layers(states).flatten(0, 1), space.log_mel_frames(audio).flatten(0, 1)
        self.mean.copy_(rows.mean(0))
        self.mean_spectrum.copy_(spectra.mean(0))
        self.axes.copy_(ridge(rows, spectra, 3e-3)[0])
        self.reader.standardise(states[0].flatten(0, 1).float())

    def mel(self, states: Tensor) -> Tensor:
        """(layers, ..., width) to (..., SIZE)."""
        return product(_low_layers(states) - self.mean, self.axes)

    def _contour(self, states: Tensor, mel: Tensor) -> Tensor:
        logits = self.reader(states[:1].float())[0]
        # Mains hum has a pitch too, and fills the pauses of many recordings.
        level = space.vowel_decibels(mel + self.mean_spectrum)
        voicing = logits[:, -1].sigmoid() * ((level - level.max() + _VOICED_DB) / 2).sigmoid()
        scores = logits[:, :-1].log_softmax(-1).clamp(min=-8) * voicing[:, None]
        path = best_path(scores.cpu().numpy(), step=0.1, leap=4)
        octaves = octaves_near(logits, torch.from_numpy(path).to(logits.device))
        return torch.stack([octaves, voicing], -1)

    @torch.no_grad()
    def speech(self, states: Tensor, contour: Tensor | None = None) -> Speech:
        """From (layers, frames, width). The pitch is read from them, unless it is given."""
        mel = self.mel(states)
        contour = self._contour(states, mel) if contour is None else contour
        return Speech(states[-1].float(), mel, contour)

    def save(self, folder: Path, *, half: bool) -> None:
        models.save(self, self.config, folder / CONFIG, half=half)

    @classmethod
    def load(cls, model: str | Path) -> "ConverterModel":
        return models.load(cls, ConverterConfig, model, CONFIG)
