"""The whole model, on batches of tensors: encoder, fusion, unmixer or adapter, and generator."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp import loudness as levels
from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.padding import has_values, masked, stretched, valid, widened
from wavlm2audio.dsp.pitch import track_hertz
from wavlm2audio.encoders.base import Encoder
from wavlm2audio.errors import InputError
from wavlm2audio.generators.base import Generator
from wavlm2audio.generators.hifigan import HifiGan
from wavlm2audio.generators.spectral import SpectralGenerator
from wavlm2audio.model.adapters import DilatedAdapter, ResidualAdapter
from wavlm2audio.model.config import CHUNKS, Chunking, ModelConfig, Origin
from wavlm2audio.model.fusion import Fusion, Statistics
from wavlm2audio.model.unmixer import Unmixer

GENERATORS: dict[str, type[Generator]] = {"spectral": SpectralGenerator, "hifigan": HifiGan}
NO_PITCH = "This model takes no pitch track. Those that `fit` makes for middle layers do."
_ADAPTERS = {"dilated": DilatedAdapter, "residual": ResidualAdapter}


class VocoderModule(nn.Module):
    """Each clip of a padded batch comes out as it does alone, with zeros after its end."""

    chunking: ClassVar[Chunking] = CHUNKS  # How long audio is cut for `forward`.

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.rates = config, config.rates
        width = config.encoder.width
        self.encoder: Encoder | None = None  # Stored apart, and not needed to decode.
        self.fusion = Fusion(len(config.encoder.layers), learned=config.fusion == "learned")
        self.statistics = Statistics(width)
        self.unmixer: Unmixer | None = None
        self.adapter: nn.Module | None = None
        if config.unmixer:
            self.unmixer = Unmixer(width, **config.unmixer.model_dump())
            width = config.unmixer.width
        if config.adapter:
            sizes = config.adapter.model_dump()
            self.adapter = _ADAPTERS[sizes.pop("kind")](width, **sizes)
            width = config.adapter.width
        sizes = config.generator.model_dump()
        self.generator = GENERATORS[sizes.pop("kind")](
            width, self.rates.output_hop, self.rates.output, **sizes
        )

    @property
    def origin(self) -> Origin:
        return Origin(encoder=self.config.encoder, weights=tuple(self.fusion.weights.tolist()))

    def encode(self, audio: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(batch, samples) to (batch, frames, width) features, and each clip's frames."""
        assert self.encoder is not None, "Vocoder.module comes with its encoder"
        lengths, hop = _checked(audio, "samples", lengths), self.rates.input_hop
        frames = None if lengths is None else (lengths + hop - 1) // hop
        features = self.fusion(self.encoder(levels.for_encoder(audio, hop, lengths), frames))
        if frames is None:
            return features, torch.full(audio.shape[:1], features.shape[1], device=audio.device)
        return masked(features, frames), frames

    def loudness(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch,): each clip's RMS, which the features do not keep."""
        lengths = _checked(audio, "samples", lengths)
        return levels.rms(levels.centred(audio, lengths), lengths)[:, 0]

    def pitch(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, 2 frames): Hz, or 0 where unvoiced. It is tracked, so it has no gradient."""
        lengths, hop = _checked(audio, "samples", lengths), self.rates.input_hop
        clips = audio if lengths is None else map(lambda x, n: x[:n], audio, lengths)
        tracks = (track_hertz(levels.for_encoder(clip[None], hop)) for clip in clips)
        steps = 2 * -(-audio.shape[1] // hop)
        return torch.cat([functional.pad(hertz, (0, steps - hertz.shape[1])) for hertz in tracks])

    def decode(
        self,
        features: Tensor,
        frames: Tensor | None = None,
        *,
        loudness: Tensor | float | None = None,
        pitch: Tensor | None = None,
    ) -> Tensor:
        """(batch, frames, width) to (batch, samples), at -26 dBFS unless `loudness` is given.

        That is each clip's RMS as (batch,), or the RMS around each frame as (batch, frames).
        `pitch` is (batch, 2 frames), in Hz, with 0 where unvoiced.
        """
        frames = _checked(features, f"frames, {self.config.encoder.width}", frames)
        if pitch is not None and not self.generator.takes_pitch:
            raise InputError(NO_PITCH)
        if pitch is not None and pitch.shape != (len(features), 2 * features.shape[1]):
            raise InputError(f"Pitch is (batch, 2 frames), not {tuple(pitch.shape)}.")
        features = masked(widened(features), frames)
        x = features if self.unmixer is None else self.unmixer(features, frames)
        audio = masked(self.generate(x, frames, pitch), stretched(frames, self.rates.output_hop))
        if loudness is None:
            return audio
        loudness = torch.as_tensor(loudness)
        loudness = loudness if loudness.ndim else loudness.expand(len(audio))
        if loudness.shape not in (features.shape[:1], features.shape[:2]):
            raise InputError(f"Loudness is (batch,) or (batch, frames), not {loudness.shape}.")
        return self.at_loudness(audio, loudness, frames, whole=loudness.ndim == 1)

    def forward(
        self, audio: Tensor, lengths: Tensor | None = None, *, pitch: Tensor | None = None
    ) -> Tensor:
        """Encodes and decodes, keeping each clip's length and loudness."""
        lengths, rates = _checked(audio, "samples", lengths), self.rates
        features, frames = self.encode(audio, lengths)
        level = self.loudness(audio, lengths)
        made = self.decode(
            features, None if lengths is None else frames, loudness=level, pitch=pitch
        )
        made = made[:, : rates.output_samples(audio.shape[1])]
        return masked(made, None if lengths is None else rates.output_samples(lengths))

    def as_published(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        """What the published protocol makes of a chunk, before it sets the peak."""
        return self.forward(audio, lengths)

    def adapt(self, unmixed: Tensor, frames: Tensor | None = None) -> Tensor:
        """The generator's input."""
        return unmixed if self.adapter is None else self.adapter(unmixed, frames)

    def generate(
        self, unmixed: Tensor, frames: Tensor | None = None, pitch: Tensor | None = None
    ) -> Tensor:
        audio: Tensor = self.generator(self.adapt(unmixed, frames), frames, pitch)
        return audio[:, : unmixed.shape[1] * self.rates.output_hop]

    def at_loudness(
        self, audio: Tensor, loudness: Tensor, frames: Tensor | None, *, whole: bool
    ) -> Tensor:
        """`whole` clips are as they were encoded, so their RMS is known exactly."""
        hop, level = self.rates.output_hop, loudness.to(audio)
        if level.ndim == 1:
            level = level[:, None]
            audio = audio * (level / REFERENCE)
        else:
            ends = torch.full_like(level[:, :1].long(), level.shape[1])
            ends = ends if frames is None else frames[:, None]
            held = torch.where(valid(ends[:, 0], level.shape[1]), level, level.gather(1, ends - 1))
            audio, level = levels.following(audio, held, hop), level.gather(1, ends // 2)
        if whole:
            audio = levels.corrected(audio, level, stretched(frames, hop))
        return levels.limited(audio)


def _checked(batch: Tensor, axes: str, lengths: Tensor | None) -> Tensor | None:
    """The lengths, on the batch's device. `axes` names those after the first."""
    _, *width = axes.split(", ")
    fits = isinstance(batch, Tensor) and batch.ndim == 2 + len(width) and batch.is_floating_point()
    if not (fits and batch.numel() and list(batch.shape[2:]) == list(map(int, width))):
        found = (
            batch.dtype if isinstance(batch, Tensor) else type(batch).__name__,
            tuple(getattr(batch, "shape", ())),
        )
        raise InputError(
            f"The module takes a float tensor shaped (batch, {axes}), not {found[0]} {found[1]}."
        )
    if lengths is None:
        return None
    lengths = torch.as_tensor(lengths, device=batch.device)
    if lengths.shape != batch.shape[:1] or lengths.is_floating_point():
        raise InputError(f"Give one integer length for each of the {len(batch)} clips.")
    if has_values(lengths) and ((lengths < 1) | (lengths > batch.shape[1])).any():
        raise InputError(f"Each length must be from 1 to {batch.shape[1]}: {lengths.tolist()}.")
    return lengths.long()
