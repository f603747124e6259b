"""A recipe: every setting of a training run, typed, from YAML."""

import difflib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from wavlm2audio.errors import InputError
from wavlm2audio.model.config import (
    HIGHEST_FRAME_RATE,
    LOWEST_FRAME_RATE,
    Architecture,
    ConverterSizes,
    HighBandConfig,
)
from wavlm2audio.model.module import GENERATORS
from wavlm2audio.settings import Precision, Settings

RECIPES = Path(__file__).with_name("recipes")
CACHE_GIGABYTES = 40

_ON_AUDIO = {"waveform", "mel", "stft", "output_bands"}

Share = Annotated[float, Field(ge=0, le=1)]
Beta = Annotated[float, Field(ge=0, lt=1)]
Layers = Annotated[
    str, BeforeValidator(lambda v: ",".join(map(str, v)) if isinstance(v, list) else str(v))
]


class Losses(Settings):
    """The weight of each loss. docs/training.md defines them."""

    waveform: NonNegativeFloat = 0
    mel: NonNegativeFloat = 0
    stft: NonNegativeFloat = 0
    output_bands: NonNegativeFloat = 0
    magnitude: NonNegativeFloat = 0
    bands: NonNegativeFloat = 0
    loudness: NonNegativeFloat = 0
    phase: NonNegativeFloat = 0
    ripple: NonNegativeFloat = 0
    modulation: NonNegativeFloat = 0
    pitch: NonNegativeFloat = 0
    harmonics: NonNegativeFloat = 0
    attention: NonNegativeFloat = 0
    levels: NonNegativeFloat = 0
    flow: NonNegativeFloat = 0
    adversarial: NonNegativeFloat = 0
    feature_matching: NonNegativeFloat = 0


class Recipe(Settings):
    init: str | None = None

    losses: Losses = Losses()
    discriminators: tuple[Literal["period", "scale", "spectrogram"], ...] = ()
    output_losses_from: Share = 0
    warmup_steps: NonNegativeInt = 0
    discriminator_warmup_steps: NonNegativeInt = 1000

    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    patience: PositiveInt | None = None

    batch_size: PositiveInt = 16
    accumulation: PositiveInt = 1
    crop_frames: int = Field(100, ge=8)
    epoch: Literal["clips", "audio"] = "audio"
    hours: PositiveFloat | None = None
    augmented: Share = 0.0
    degraded: Share = 0.0
    reuse: PositiveFloat = 3
    buffer_minutes: PositiveFloat = 10
    workers: NonNegativeInt | None = None
    cache_gigabytes: NonNegativeFloat = CACHE_GIGABYTES

    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 2e-4
    fusion_learning_rate: NonNegativeFloat | None = None
    discriminator_learning_rate: PositiveFloat | None = None
    betas: tuple[Beta, Beta] = (0.8, 0.99)
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat = 1
    schedule: Literal["exponential", "linear"] = "exponential"
    decay: Share = 0.999
    ramp_steps: NonNegativeInt = 0

    validate_every: PositiveInt | None = None
    validation_clips: PositiveInt = 48
    save_minutes: NonNegativeFloat = 5
    half_precision_weights: bool = False
    precision: Precision = "auto"
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _is_trainable(self) -> Self:
        if not (self.steps or self.epochs or self.minutes):
            raise ValueError("set steps, epochs or minutes")
        weights = self.losses.model_dump(exclude={"adversarial", "feature_matching"})
        if not (weighted := {name for name, weight in weights.items() if weight}):
            raise ValueError("give some reconstruction loss a weight")
        if unknown := weighted - _ON_AUDIO - set(self.own_losses()):
            raise ValueError(f"this model has none of the losses {', '.join(sorted(unknown))}")
        return self

    def own_losses(self) -> Sequence[str]:
        return ()


class HighBandRecipe(Recipe):
    high_band: HighBandConfig
    decoder: str | None = None

    def own_losses(self) -> Sequence[str]:
        return ("levels",)

    @model_validator(mode="after")
    def _makes_no_audio(self) -> Self:
        if self.discriminators or any(getattr(self.losses, name) for name in _ON_AUDIO):
            raise ValueError("the high band is trained on its levels alone")
        return self


class EncodedRecipe(Recipe):
    encoder: str
    layers: Layers


class VocoderRecipe(EncodedRecipe):
    model: Architecture = Architecture()
    normalize: bool = True
    units: int | None = Field(None, ge=2, le=10_000)
    features: str | None = None  # A folder of arrays, to read in place of the encoder.
    frame_rate: float | None = Field(None, ge=LOWEST_FRAME_RATE, le=HIGHEST_FRAME_RATE)
    averaged_with: str | None = None
    imitates: bool = False
    layers_from_init: bool = False
    unmix_stages: int = Field(0, ge=0, le=64)
    whitening: Share = 0.5
    perturbed: Share = 0
    pitched: Share | None = None
    fusion_slope: float = 0

    def own_losses(self) -> Sequence[str]:
        return GENERATORS[self.model.generator.kind].LOSSES

    @model_validator(mode="after")
    def _knows_its_features(self) -> Self:
        if self.perturbed and not (self.init and self.fusion_learning_rate == 0):
            raise ValueError("perturbed needs settled features: init, and fusion_learning_rate 0")
        if self.features and (self.units or not self.normalize):
            raise ValueError("units and normalize are for an encoder, and not for features")
        if self.averaged_with and not self.init:
            raise ValueError("averaged_with goes with init")
        if self.frame_rate and not self.features:
            raise ValueError("frame_rate goes with features")
        return self


class ConverterRecipe(EncodedRecipe):
    converter: ConverterSizes
    reference_frames: int = Field(320, ge=8)

    def own_losses(self) -> Sequence[str]:
        return "magnitude", "bands", "loudness", "harmonics", "pitch", "attention", "flow"


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def load_recipe(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A bundled recipe or a YAML file. Overrides take dotted names, such as `losses.mel`."""
    fields = _read(str(source), Path(), ())
    for name, value in (overrides or {}).items():
        nested = value
        for key in reversed(name.split(".")):
            nested = {key: nested}
        fields = _merged(fields, nested)
    return validated(fields, source)


def validated(fields: dict[str, Any], source: object) -> Recipe:
    """`converter` or `high_band` chooses the type, beside which others' settings mean nothing."""
    kind: type[Recipe] = VocoderRecipe if fields.get("converter") is None else ConverterRecipe
    kind = HighBandRecipe if "high_band" in fields else kind
    foreign = {*VocoderRecipe.model_fields, *ConverterRecipe.model_fields} - {*kind.model_fields}
    fields = {name: value for name, value in fields.items() if name not in foreign}
    model = fields.get("model")
    if isinstance(model, dict) and isinstance(generator := model.get("generator"), dict):
        generator.setdefault("kind", "spectral")
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{source}: {' '.join(map(_explain, error.errors()))}") from error


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, not {assignment!r}.")
        overrides[name.strip()] = _parse(value, assignment)
    return overrides


def _parse(text: str | bytes, name: object) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        reason = re.sub(r"\s+", " ", str(error).split("To suppress")[0]).strip()
        raise InputError(f"{name} is not valid YAML: {reason}") from error


def _read(source: str, folder: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    path = RECIPES / f"{source}.yaml" if source in recipe_names() else folder / source
    if not path.is_file():
        names = ", ".join(recipe_names())
        raise InputError(f"There is no recipe {source!r}. Give a YAML file or one of: {names}.")
    if path.resolve() in seen:
        raise InputError(f"{path} is its own base.")
    fields = _parse(path.read_bytes(), path)
    if not isinstance(fields, dict):
        raise InputError(f"{path} must hold settings, as `name: value` lines.")
    base = fields.pop("base", None)
    inherited = _read(str(base), path.parent, (*seen, path.resolve())) if base else {}
    return _merged(inherited, fields)


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    merged = dict(old)
    if "layers" in new:
        merged.pop("layers_from_init", None)
    for key, value in new.items():
        before = old.get(key)
        # Another kind of generator shares no settings with the one that it replaces.
        deep = isinstance(before, dict) and isinstance(value, dict)
        same_kind = deep and value.get("kind", before.get("kind")) == before.get("kind")  # type: ignore[union-attr]
        merged[key] = _merged(before, value) if same_kind else value  # type: ignore[arg-type]
    return merged


def _setting_names(kind: Any, prefix: str = "") -> list[str]:
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return [name for member in get_args(kind) for name in _setting_names(member, prefix)]
    names = []
    for name, field in kind.model_fields.items():
        names += [prefix + name, *_setting_names(field.annotation, f"{prefix}{name}.")]
    return names


def _explain(problem: Mapping[str, Any]) -> str:
    name = ".".join(str(part) for part in problem["loc"] if part not in ("spectral", "hifigan"))
    if problem["type"] != "extra_forbidden":
        message = problem["msg"].removeprefix("Value error, ")
        return f"{name}: {message}." if name else f"{message}."
    value = problem["input"]
    while isinstance(value, dict) and len(value) == 1:
        ((key, value),) = value.items()
        name += f".{key}"
    valid = [
        "base",
        *(
            other
            for other in _setting_names(VocoderRecipe | ConverterRecipe | HighBandRecipe)
            if other != name
        ),
    ]
    nested = [other for other in valid if other.endswith(f".{name}")]
    nearest = (nested or difflib.get_close_matches(name.lower(), valid, 1, 0))[0]
    return f"There is no setting {name!r}. Did you mean {nearest!r}?"
