"""What a model's config.json holds."""

import math
import re
import shlex
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from pydantic import Field, model_validator

from wavlm2audio.dsp.waveform import MAX_RATE, MIN_RATE, RATE
from wavlm2audio.errors import InputError
from wavlm2audio.settings import Settings

# Limits far above any real model, so that a damaged configuration is refused at once.
Width = Annotated[int, Field(ge=1, le=16_384)]
Span = Annotated[int, Field(ge=1, le=1024)]
Count = Annotated[int, Field(ge=0, le=256)]
Spans = Annotated[tuple[Span, ...], Field(min_length=1, max_length=32)]
Length = TypeVar("Length")
LOWEST_FRAME_RATE, HIGHEST_FRAME_RATE = 10, 200
MOST_UNITS = 1 << 18  # In all of a model's codebooks.
NO_ENCODER = (
    "This model was fitted to arrays of features, so it has no encoder and takes no audio. "
    "Compute the features as for its training, and give them to `decode`."
)


class Chunking(NamedTuple):
    """How long audio is cut, in seconds."""

    size: float
    overlap: float
    trim: float = 0  # Ignored at each cut edge.
    shortest: float = 0  # Up to this much left over joins the last chunk.

    def at(self, rate: int) -> list[int]:
        return [round(seconds * rate) for seconds in self]


# A feature file's loudness values lie on this grid, so changing it changes that format. A short
# last chunk would be normalised by itself, and a pause there raised to the level of speech.
CHUNKS = Chunking(10, 0.64, trim=0.24, shortest=5)


class Rates(Settings):
    """Samples a second in, frames a second, and samples a second out."""

    input: int = Field(default=RATE, ge=MIN_RATE, le=MAX_RATE)
    frames: Span = 50
    output: int = Field(default=RATE, ge=MIN_RATE, le=MAX_RATE)

    @model_validator(mode="after")
    def _has_whole_hops(self) -> Self:
        if self.input % self.frames or self.output % self.frames:
            raise ValueError("a frame must be a whole number of samples")
        return self

    @property
    def input_hop(self) -> int:
        return self.input // self.frames

    @property
    def output_hop(self) -> int:
        return self.output // self.frames

    def output_samples(self, samples: Length) -> Length:
        return (samples * self.output_hop + self.input_hop - 1) // self.input_hop  # type: ignore[operator, return-value]


class SpectralConfig(Settings):
    """The fast generator: ConvNeXt blocks at the frame rate, then an inverse STFT."""

    kind: Literal["spectral"] = "spectral"
    widths: tuple[Width, ...] = Field(default=(384, 256, 160), min_length=2, max_length=4)
    blocks: tuple[Count, ...] = (2, 2, 2)
    head_blocks: Count = 1
    iterations: Count = 16
    sharpening: float = Field(default=0, ge=0, le=1)
    texture: float = Field(default=0, ge=0, le=1)  # How much of noise's scatter is put back.
    pitch: bool = False  # Whether it can take a pitch track.
    shortcut: bool = False  # Whether a linear map of the features is added to its magnitudes.

    @model_validator(mode="after")
    def _has_blocks_for_each_width(self) -> Self:
        if len(self.widths) != len(self.blocks):
            raise ValueError("widths and blocks must be equally long")
        return self

    def check_hop(self, hop: int) -> None:
        if hop % 4 or hop > 512:
            raise ValueError("the spectral generator needs a hop of up to 512, divisible by 4")


class HifiGanConfig(Settings):
    kind: Literal["hifigan"] = "hifigan"
    channels: Width = 512
    rates: Spans = (8, 5, 4, 2)
    kernels: Spans = (16, 10, 8, 4)
    block_kernels: Spans = (3, 7, 11)
    block_dilations: Spans = (1, 3, 5)
    last_slope: float = 0.01

    @model_validator(mode="after")
    def _fits_the_frames(self) -> Self:
        pairs = zip(self.rates, self.kernels, strict=False)
        if len(self.rates) != len(self.kernels) or any(kernel < rate for rate, kernel in pairs):
            raise ValueError("each rate needs one kernel, at least as long")
        if self.channels < 2 ** len(self.rates):
            raise ValueError("channels halve at each rate, so there must be more of them")
        return self

    def check_hop(self, hop: int) -> None:
        if math.prod(self.rates) != hop:
            raise ValueError(f"the generator's rates must multiply to {hop}")


class AdapterConfig(Settings):
    """`dilated` is the paper's adapter, and `residual` the one in its authors' checkpoint."""

    kind: Literal["dilated", "residual"] = "dilated"
    width: Width = 256
    kernel: Span = 3
    dilations: Spans = (1, 2, 4, 8)


class UnmixerConfig(Settings):
    """The stages that undo the positional convolution of layer 0, and that convolution's shape."""

    stages: int = Field(ge=1, le=64)
    width: Width
    kernel: Span
    groups: Span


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
    layers: tuple[Count, ...] = Field(min_length=1, max_length=257)
    width: Width = 768
    depth: Count = 12
    normalises: bool | None = None  # Its input. None leaves that to the encoder's own files.
    raw: bool = False  # Whether its input keeps its offset, and stays quiet if it is quiet.
    window: float | None = Field(default=None, ge=4, le=600)  # Seconds, if it takes one length.
    fingerprint: str  # Of its weights, which tells a moved copy from a fine-tuned one.

    @property
    def chunks(self) -> Chunking:
        """Nearly a whole window, with room for a short remainder."""
        spare = 2 * CHUNKS.overlap
        return CHUNKS._replace(size=self.window - spare, shortest=spare) if self.window else CHUNKS

    def __str__(self) -> str:
        plural = "s" if len(self.layers) > 1 else ""
        return f"{self.name}, layer{plural} {format_layers(self.layers)}"

    def gives(self, other: "EncoderConfig") -> bool:
        """Whether both have the same hidden states, under whatever names."""
        mine, theirs = ((x.fingerprint, x.layers, x.raw) for x in (self, other))
        return mine == theirs

    def fit_command(self) -> str:
        layers = format_layers(self.layers)
        name = shlex.quote(self.name) + " --no-normalize" * (self.raw and not self.normalises)
        return f"wavlm2audio fit --encoder {name} --layers {layers} --data DIR -o MODEL"


class Origin(Settings):
    """The encoder, layers and fusion weights that made some features."""

    encoder: EncoderConfig
    weights: tuple[float, ...]
    codebook: str | None = None  # The fingerprint of the centroids, if the features are units.


class ArraysConfig(Settings):
    """Features that the user computes."""

    frame_rate: float = Field(ge=LOWEST_FRAME_RATE, le=HIGHEST_FRAME_RATE)
    shape: tuple[Width, ...] = Field(max_length=3)  # Of a frame, with no axes of length 1.
    time_axis: int = Field(default=0, ge=0, le=3)  # Where it was, among those axes.
    holds_level: bool = False  # Whether they say how loud the speech is, as mel bands do.
    used: Width | None = None  # How many of the values it reads, if the rest are bands over 8 kHz.

    @property
    def width(self) -> int:
        return math.prod(self.shape)


class ModelConfig(Architecture):
    format: Literal[1] = 1
    encoder: EncoderConfig | None = None
    arrays: ArraysConfig | None = None
    units: int | None = Field(default=None, ge=2, le=MOST_UNITS)  # In each codebook.
    rates: Rates = Rates()
    unmixer: UnmixerConfig | None = None
    stretched: bool = False  # Marks a folder that holds a `PublishedModule`.

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        self.generator.check_hop(self.rates.output_hop)
        if (self.encoder is None) == (self.arrays is None):
            raise ValueError("a model reads either an encoder or arrays")
        if self.unmixer and self.reads.width % self.unmixer.groups:
            raise ValueError("the unmixer's groups must divide the encoder's width")
        return self

    @property
    def reads(self) -> EncoderConfig:
        if self.encoder is None:
            raise InputError(NO_ENCODER)
        return self.encoder

    @property
    def width(self) -> int:
        """The values in a frame, as users have them."""
        return self.arrays.width if self.arrays else 1 if self.units else self.reads.width

    @property
    def chunks(self) -> Chunking:
        return self.encoder.chunks if self.encoder else CHUNKS

    @property
    def subject(self) -> str:
        units = f"{self.units} units" if self.units else ""
        if not self.arrays:
            return f"{units} of {self.encoder}".removeprefix(" of ")
        values = f"{self.width} codebook(s) of {units}" if units else f"{self.width} values"
        return f"{values} at {self.arrays.frame_rate:g} frames a second"


class ConverterSizes(Settings):
    # Of a network that predicts pitch from the features. With None, the pitch is tracked.
    reader_width: int | None = Field(default=192, ge=2, le=16_384, multiple_of=2)
    attention_blocks: Count = 0  # With any, its look-ahead is bounded and it can run live.
    width: int = Field(default=256, ge=8, le=16_384)
    blocks: Count = 3
    flow_blocks: int = Field(default=4, ge=1, le=256)
    # The cosine at which knn takes half from matched frames. It depends on the layer matched.
    half_trusted: float = 0.4

    @model_validator(mode="after")
    def _can_run_live(self) -> Self:
        if self.attention_blocks and (self.width % 4 or not self.blocks):
            raise ValueError("attention_blocks needs blocks, and a width divisible by 4")
        return self


class ConverterConfig(ConverterSizes):
    format: Literal[1] = 1
    encoder: EncoderConfig


class HighBandConfig(Settings):
    format: Literal[1] = 1
    width: Width = 96
    blocks: Count = 3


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
