"""A reference, encoded once, and its file."""

import hashlib
import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from wavlm2audio.conversion.trimming import without_long_pauses
from wavlm2audio.dsp import levels
from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.errors import InputError
from wavlm2audio.inference import chunks
from wavlm2audio.model.config import Chunking, EncoderConfig, Rates
from wavlm2audio.storage import writing
from wavlm2audio.storage.formats import check_version, reading

log = logging.getLogger(__name__)

FORMAT = 1
SUFFIX = ".voice"
LEAST_SECONDS, MOST_SECONDS = 1, 300
HOP = Rates().input_hop
_KEY = "wavlm2audio.voice"


@dataclass(frozen=True, eq=False)
class Voice:
    """It keeps its speech, so that a model with another encoder can encode it again."""

    speech: Samples
    states: Tensor  # (layers, frames, width), in half precision. It may have no frames.
    encoder: EncoderConfig

    @property
    def seconds(self) -> float:
        return len(self.speech) / RATE

    def fingerprint(self) -> str:
        return hashlib.sha256(self.speech.tobytes()).hexdigest()[:16]

    def save(self, path: Path | str) -> None:
        check_name(Path(path))
        about = json.dumps(
            {"format": FORMAT, "encoder": self.encoder.model_dump(exclude_defaults=True)}
        )
        tensors = {"speech": torch.tensor(self.speech).half(), "states": self.states.contiguous()}
        with writing.atomic(Path(path)) as scratch:
            scratch.write_bytes(save(tensors, {_KEY: about}))

    @classmethod
    def load(cls, path: Path | str) -> "Voice":
        with reading(path, "a saved voice"):
            with safe_open(path, "pt") as file:
                about = json.loads((file.metadata() or {})[_KEY])
                check_version(path, about["format"], FORMAT)
                speech, states = file.get_tensor("speech"), file.get_tensor("states").clone()
            encoder = EncoderConfig.model_validate(about["encoder"])
            shape = len(encoder.layers), len(speech) // HOP * bool(states.numel()), encoder.width
            if states.shape != shape or not (states.isfinite().all() and speech.isfinite().all()):
                raise ValueError("its features do not match its description")
        return cls(speech.float().numpy(), states, encoder)


def check_name(path: Path) -> None:
    if path.suffix.lower() != SUFFIX:
        raise InputError(f"A voice's file must end in {SUFFIX}, and {path} does not.")


def gather_speech(sources: Iterable[Iterable[Samples]]) -> Samples:
    """The recordings' first MOST_SECONDS of speech, at one loudness. The rest is not read."""
    parts: list[Samples] = []
    room = MOST_SECONDS * RATE
    windows = (
        w for blocks in sources for w in chunks.split(blocks, Chunking(MOST_SECONDS, 0), RATE)
    )
    for speech in filter(len, (without_long_pauses(window, HOP) for window in windows)):
        parts.append(speech[:room] * np.float32(levels.REFERENCE / speech.std()))
        room -= len(parts[-1])
        if not room:
            log.info("Using the reference's first %d minutes of speech.", MOST_SECONDS // 60)
            break
    if (seconds := MOST_SECONDS - room / RATE) < LEAST_SECONDS:
        raise InputError(
            f"The reference has {seconds:.1f} s of speech. It needs {LEAST_SECONDS} s at the "
            "least, and 10 s or more is better."
        )
    # Rounded as a saved voice is, so that both give the same result.
    return np.concatenate(parts).astype(np.float16).astype(np.float32)
