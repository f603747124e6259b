"""Everything that is trained, assembled from a configuration: fusion, adapter and generator."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio import loudness
from wavlm2audio.config import HifiGanConfig, ModelConfig
from wavlm2audio.features import Origin
from wavlm2audio.nn.adapters import DilatedAdapter, ResidualAdapter
from wavlm2audio.nn.encoder import HOP
from wavlm2audio.nn.fusion import Fusion, Statistics
from wavlm2audio.nn.hifigan import HifiGan
from wavlm2audio.nn.spectral import SpectralGenerator
from wavlm2audio.nn.unmix import Unmixer


class Decoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        width = config.encoder.width
        self.fusion = Fusion(len(config.encoder.layers), learned=config.fusion == "learned")
        self.statistics = Statistics(width)
        self.unmixer: nn.Module = nn.Identity()
        self.adapter: nn.Module = nn.Identity()
        if config.unmixer:
            self.unmixer = Unmixer(width, **config.unmixer.model_dump())
            width = config.unmixer.width
        if config.adapter:
            kind = DilatedAdapter if config.adapter.kind == "dilated" else ResidualAdapter
            self.adapter = kind(width, **config.adapter.model_dump(exclude={"kind"}))
            width = config.adapter.width
        sizes = config.generator.model_dump(exclude={"kind"})
        self.generator: HifiGan | SpectralGenerator = (
            HifiGan(width, **sizes)
            if isinstance(config.generator, HifiGanConfig)
            else SpectralGenerator(width, level=loudness.REFERENCE, **sizes)
        )

    @property
    def origin(self) -> Origin:
        return Origin(encoder=self.config.encoder, weights=tuple(self.fusion.weights.tolist()))

    def forward(self, features: Tensor, samples: int | None = None) -> Tensor:
        """Fused (batch, frames, width) to (batch, samples), by default 320 for each frame."""
        audio = self.generator(self.adapter(self.unmixer(features)))
        return self.fit_length(audio, features.shape[1] * HOP if samples is None else samples)

    def fit_length(self, audio: Tensor, samples: int) -> Tensor:
        if not self.config.stretched:
            return audio[:, :samples]
        with torch.autocast(audio.device.type, enabled=False):
            return functional.interpolate(audio[:, None], samples, mode="linear")[:, 0]
