"""A reference, encoded once, and its file."""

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

from wavlm2audio import chunks, files, loudness
from wavlm2audio.audio import RATE, Samples
from wavlm2audio.config import EncoderConfig
from wavlm2audio.conversion.pauses import without_long_pauses
from wavlm2audio.errors import InputError
from wavlm2audio.nn.encoder import HOP

log = logging.getLogger(__name__)

FORMAT = 1
SUFFIX = ".voice"
LEAST_SECONDS, MOST_SECONDS = 1, 300
_KEY = "wavlm2audio.voice"


@dataclass(frozen=True, eq=False)
class Voice:
    """It keeps its speech, so that a model with another encoder can encode it again."""

    speech: Samples
    states: Tensor  # (layers, frames, width), in half precision.
    encoder: EncoderConfig

    @property
    def seconds(self) -> float:
        return len(self.speech) / RATE

    def save(self, path: Path | str) -> None:
        check_name(Path(path))
        about = json.dumps({"format": FORMAT, "encoder": self.encoder.model_dump()})
        tensors = {"speech": torch.tensor(self.speech).half(), "states": self.states.contiguous()}
        with files.atomic(Path(path)) as scratch:
            scratch.write_bytes(save(tensors, {_KEY: about}))

    @classmethod
    def load(cls, path: Path | str) -> "Voice":
        with files.parsing(path, "a saved voice"):
            with safe_open(path, "pt") as file:
                about = json.loads((file.metadata() or {})[_KEY])
                if about["format"] != FORMAT:
                    raise InputError(f"{path} has format {about['format']}. Upgrade wavlm2audio.")
                speech, states = file.get_tensor("speech"), file.get_tensor("states").clone()
            encoder = EncoderConfig.model_validate(about["encoder"])
            shape = len(encoder.layers), len(speech) // HOP, encoder.width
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
    windows = (w for blocks in sources for w in chunks.split(blocks, MOST_SECONDS * RATE, 0))
    for speech in filter(len, map(without_long_pauses, windows)):
        parts.append(speech[:room] * np.float32(loudness.REFERENCE / speech.std()))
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
