"""The whole model, on batches of tensors: encoder, fusion, unmixer or adapter, and generator."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp import loudness as levels
from wavlm2audio.dsp.levels import REFERENCE
from wavlm2audio.dsp.padding import has_values, masked, stretched, valid, widened
from wavlm2audio.dsp.retiming import Retimer
from wavlm2audio.errors import InputError
from wavlm2audio.generators.base import Generator
from wavlm2audio.generators.hifigan import HifiGan
from wavlm2audio.generators.spectral import SpectralGenerator
from wavlm2audio.model.adapters import DilatedAdapter, ResidualAdapter
from wavlm2audio.model.analyser import Analyser, checked
from wavlm2audio.model.config import Chunking, ModelConfig, Origin
from wavlm2audio.model.fusion import Fusion, Statistics
from wavlm2audio.model.units import EMBEDDING, Codebook, Embeddings
from wavlm2audio.model.unmixer import Unmixer

GENERATORS: dict[str, type[Generator]] = {"spectral": SpectralGenerator, "hifigan": HifiGan}
NO_PITCH = "This model takes no pitch track. `latent` does, as do those that `fit` makes."
_PITCH_SLACK = 6  # Steps, and two frames more.
_ADAPTERS = {"dilated": DilatedAdapter, "residual": ResidualAdapter}


class VocoderModule(Analyser):
    """Each clip of a padded batch comes out as it does alone, with zeros after its end."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config.rates)
        self.config, encoder, units = config, config.encoder, config.units
        arrays, own = config.arrays, self.rates.frames
        rate, used = (arrays.frame_rate, arrays.used) if arrays else (own, None)
        self.retimer = Retimer(rate, own, discrete=bool(units), used=used)
        self.width = width = config.width * self.retimer.stack  # Of a frame at `rates.frames`.
        self.fusion = Fusion(
            len(encoder.layers) if encoder else 1, learned=config.fusion == "learned"
        )
        self.statistics = Statistics(width)
        self.codebook = Codebook(units, encoder.width) if units and encoder else None
        self.embeddings = Embeddings(units, config.width) if units else None
        width = EMBEDDING * self.retimer.stack if units else width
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
    def chunking(self) -> Chunking:
        """How long audio is cut for `forward`."""
        return self.config.chunks

    @property
    def origin(self) -> Origin:
        return Origin(
            encoder=self.config.reads,
            weights=tuple(self.fusion.weights.tolist()),
            codebook=self.codebook.fingerprint() if self.codebook else None,
        )

    @property
    def holds_level(self) -> bool:
        return bool(self.config.arrays and self.config.arrays.holds_level)

    def fuse(self, states: Tensor) -> Tensor:
        fused: Tensor = self.fusion(states)
        return self.codebook(fused) if self.codebook else fused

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
        `pitch` is in Hz every 10 ms, with 0 where unvoiced. Units are integers.
        """
        if self.embeddings and isinstance(features, Tensor) and features.ndim == 2:
            features = features[..., None]
        kind = "an integer" if self.embeddings else "a float"
        frames = checked(features, f"frames, {self.config.width}", frames, kind)
        if self.config.arrays:
            return self._decode_arrays(features, frames, loudness, pitch)
        return self._levelled(self.render(features, frames, pitch), frames, loudness)

    def _decode_arrays(
        self, x: Tensor, given: Tensor | None, loudness: Tensor | float | None, pitch: Tensor | None
    ) -> Tensor:
        if loudness is not None and self.holds_level:
            raise InputError("This model's features hold their own loudness, so it takes none.")
        retimer, hop = self.retimer, self.rates.output_hop
        frames = None if given is None else retimer.length(given)
        pitch = None if pitch is None else self.fitted_pitch(pitch, retimer.length(x.shape[1]))
        audio = self._levelled(self.render(retimer(x, given), frames, pitch), frames, loudness)
        audio = audio[:, : retimer.length(x.shape[1], hop)]
        return masked(audio, None if given is None else retimer.length(given, hop))

    def fitted_pitch(self, pitch: Tensor, frames: int) -> Tensor:
        """Feature extractors round a clip's length each in their own way."""
        spare, slack = 2 * frames - pitch.shape[-1], _PITCH_SLACK + self.retimer.length(2, 2)
        if has_values(pitch) and abs(spare) > slack:
            raise InputError(
                f"The pitch track needs about {2 * frames} values, one every 10 ms, "
                f"not {pitch.shape[-1]}."
            )
        return functional.pad(pitch, (0, slack))[..., : 2 * frames]

    def render(self, features: Tensor, frames: Tensor | None, pitch: Tensor | None) -> Tensor:
        """From frames at the model's own rate, to audio at the reference level."""
        if pitch is not None and not self.generator.takes_pitch:
            raise InputError(NO_PITCH)
        if pitch is not None and pitch.shape != (features.shape[0], 2 * features.shape[1]):
            raise InputError(f"Pitch is (batch, 2 frames), not {tuple(pitch.shape)}.")
        features = masked(widened(features), frames)
        x = features if self.unmixer is None else self.unmixer(features, frames)
        return masked(self.generate(x, frames, pitch), stretched(frames, self.rates.output_hop))

    def _levelled(
        self, audio: Tensor, frames: Tensor | None, loudness: Tensor | float | None
    ) -> Tensor:
        if loudness is None:
            return audio
        loudness = torch.as_tensor(loudness)
        loudness = loudness if loudness.ndim else loudness.expand(len(audio))
        shape = audio.shape[0], audio.shape[1] // self.rates.output_hop
        if loudness.shape not in (shape[:1], shape):
            raise InputError(f"Loudness is (batch,) or (batch, frames), not {loudness.shape}.")
        return self.at_loudness(audio, loudness, frames, whole=loudness.ndim == 1)

    def forward(
        self, audio: Tensor, lengths: Tensor | None = None, *, pitch: Tensor | None = None
    ) -> Tensor:
        """Encodes and decodes, keeping each clip's length and loudness."""
        lengths, rates = checked(audio, "samples", lengths), self.rates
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
        x: Tensor = self.embeddings(unmixed) if self.embeddings else unmixed
        return x if self.adapter is None else self.adapter(x, frames)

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
