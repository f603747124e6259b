"""What a model's config.json holds."""

import math
import re
import shlex
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from wavlm2audio.errors import InputError

FRAME_RATE = 50
# A feature file's loudness values lie on this grid, so changing it changes that format.
CHUNK_FRAMES = 10 * FRAME_RATE
OVERLAP_FRAMES = 32

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Method = Literal["auto", "knn", "linear", "flow"]
Protocol = Literal["default", "published"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class SpectralConfig(Settings):
    """The fast generator: ConvNeXt blocks at the frame rate, then an inverse STFT."""

    kind: Literal["spectral"] = "spectral"
    widths: tuple[PositiveInt, ...] = Field(default=(384, 256, 160), min_length=2, max_length=4)
    blocks: tuple[NonNegativeInt, ...] = (2, 2, 2)
    head_blocks: NonNegativeInt = 1
    iterations: int = Field(default=16, ge=0, le=256)
    sharpening: float = Field(default=0, ge=0, le=1)

    @model_validator(mode="after")
    def _has_blocks_for_each_width(self) -> Self:
        if len(self.widths) != len(self.blocks):
            raise ValueError("widths and blocks must be equally long")
        return self


class HifiGanConfig(Settings):
    kind: Literal["hifigan"] = "hifigan"
    channels: PositiveInt = 512
    rates: tuple[PositiveInt, ...] = (8, 5, 4, 2)
    kernels: tuple[PositiveInt, ...] = (16, 10, 8, 4)
    block_kernels: tuple[PositiveInt, ...] = (3, 7, 11)
    block_dilations: tuple[PositiveInt, ...] = (1, 3, 5)
    last_slope: float = 0.01

    @model_validator(mode="after")
    def _fits_the_frames(self) -> Self:
        if math.prod(self.rates) != 320 or len(self.rates) != len(self.kernels):
            raise ValueError("rates must multiply to 320, with one kernel for each")
        if self.channels < 2 ** len(self.rates):
            raise ValueError("channels halve at each rate, so there must be more of them")
        return self


class AdapterConfig(Settings):
    """`dilated` is the paper's adapter, and `residual` the one in its authors' checkpoint."""

    kind: Literal["dilated", "residual"] = "dilated"
    width: PositiveInt = 256
    kernel: PositiveInt = 3
    dilations: tuple[PositiveInt, ...] = Field(default=(1, 2, 4, 8), min_length=1)


class UnmixerConfig(Settings):
    """The stages that undo the positional convolution of layer 0, and that convolution's shape."""

    stages: PositiveInt
    width: PositiveInt
    kernel: PositiveInt
    groups: PositiveInt


class Architecture(Settings):
    fusion: Literal["average", "learned"] = "learned"
    adapter: AdapterConfig | None = None
    generator: Annotated[SpectralConfig | HifiGanConfig, Field(discriminator="kind")] = (
        SpectralConfig()
    )


class EncoderConfig(Settings):
    """Which hidden states of which encoder a model reads."""

    name: str
    revision: str | None = None
    layers: tuple[NonNegativeInt, ...] = Field(min_length=1)
    width: PositiveInt = 768
    depth: PositiveInt = 12
    fingerprint: str  # Of its weights, which tells a moved copy from a fine-tuned one.

    def __str__(self) -> str:
        plural = "s" if len(self.layers) > 1 else ""
        return f"{self.name}, layer{plural} {format_layers(self.layers)}"

    def gives(self, other: "EncoderConfig") -> bool:
        """Whether both have the same hidden states, under whatever names."""
        return (self.fingerprint, self.layers) == (other.fingerprint, other.layers)

    def fit_command(self) -> str:
        layers = format_layers(self.layers)
        name = shlex.quote(self.name)
        return f"wavlm2audio fit --encoder {name} --layers {layers} --data DIR -o MODEL"


class ModelConfig(Architecture):
    format: Literal[1] = 1
    encoder: EncoderConfig
    unmixer: UnmixerConfig | None = None
    # The authors' weights take raw, unpadded audio, and their output is stretched to its length.
    stretched: bool = False


class ConverterSizes(Settings):
    reader_width: int = Field(default=192, ge=2, multiple_of=2)
    width: int = Field(default=256, ge=8)
    blocks: NonNegativeInt = 3
    flow_blocks: PositiveInt = 4
    # The cosine at which knn takes half from matched frames. It depends on the layer matched.
    half_trusted: float = 0.4


class ConverterConfig(ConverterSizes):
    format: Literal[1] = 1
    encoder: EncoderConfig


def parse_layers(text: str, depth: int) -> tuple[int, ...]:
    """`3`, `4-12`, `2,6` or `last:9`, counted as transformers' hidden_states are."""
    layers: set[int] = set()
    for part in text.lower().replace(" ", "").split(","):
        if match := re.fullmatch(r"last:(\d+)", part):
            low, high = depth + 1 - int(match[1]), depth
        elif match := re.fullmatch(r"(\d+)(?:-(\d+))?", part):
            low, high = int(match[1]), int(match[2] or match[1])
        else:
            raise InputError(f"Cannot read the layers {text!r}. Write 3, 4-12, 2,6 or last:9.")
        if not 0 <= low <= high <= depth:
            raise InputError(f"The layers {text!r} are not among the encoder's, 0 to {depth}.")
        layers.update(range(low, high + 1))
    return tuple(sorted(layers))


def format_layers(layers: tuple[int, ...]) -> str:
    if len(layers) > 2 and layers == tuple(range(layers[0], layers[-1] + 1)):
        return f"{layers[0]}-{layers[-1]}"
    return ",".join(map(str, layers))
