"""Loads a speech encoder through transformers, and never a repository's own code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from wavlm2audio import extras
from wavlm2audio.encoders.pretrained import PretrainedEncoder, WhisperEncoder
from wavlm2audio.errors import InputError

_DEPTHS = "encoder_layers", "encoder_num_hidden_layers", "num_hidden_layers"


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    return transformers


@contextmanager
def _transformers(name: str) -> Iterator[Any]:
    extras.require("encoders")
    try:
        yield quiet_transformers()
    except InputError:
        raise
    except Exception as error:  # Each architecture fails in its own way.
        reason = " ".join(str(error).split()).partition(". ")[0][:200]
        if "trust_remote_code" in str(error):
            reason = "it needs its repository's own code, which is never run"
        raise InputError(
            f"{name} is not a speech encoder that transformers can run: {reason}. Compute its "
            "features yourself, and give them to `fit --features`."
        ) from error


def depth_of(name: str, revision: str | None) -> int:
    with _transformers(name) as library:
        config = library.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
        config = getattr(config, "encoder_config", config)
        field = next((field for field in _DEPTHS if hasattr(config, field)), _DEPTHS[-1])
        return int(getattr(config, field))


def load(name: str, revision: str | None, depth: int, layers: Sequence[int]) -> PretrainedEncoder:
    where = {"revision": revision, "trust_remote_code": False}
    with _transformers(name) as library, torch.random.fork_rng([]):
        extractor = library.AutoFeatureExtractor.from_pretrained(name, **where)
        model, report = library.AutoModel.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, **where
        )
        if hasattr(model, "masked_spec_embed"):  # Only for training, and random if it is not saved.
            model.masked_spec_embed = None
        absent = {
            id(w): key for key, w in model.named_parameters() if key in report["missing_keys"]
        }
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        kind = WhisperEncoder if model.config.model_type == "whisper" else PretrainedEncoder
        encoder = kind(model, extractor, depth, layers)
        if lacking := [absent[id(w)] for w in encoder.parameters() if id(w) in absent]:
            raise InputError(f"{name} has no weights for {lacking[0]}.")
        return encoder
