"""Validation clips, encoded once, and a model's scores on them."""

import contextlib
import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from wavlm2audio import audio
from wavlm2audio.corpus.manifest import Clip
from wavlm2audio.errors import InputError
from wavlm2audio.evaluation import perceptual
from wavlm2audio.training import losses
from wavlm2audio.training.frozen import Frozen
from wavlm2audio.training.pieces import as_pair
from wavlm2audio.training.task import Validation

log = logging.getLogger(__name__)

_SECONDS = 10
_EXAMPLES = 3


class HeldOut:
    def __init__(self, clips: Sequence[Clip], frozen: Frozen) -> None:
        self.pairs: list[tuple[Tensor, audio.Samples]] = []
        for clip in clips:
            try:
                source, target = as_pair(audio.read(clip.path, 0, _SECONDS))
            except InputError as error:
                log.warning("Skipping %s", error)
                continue
            self.pairs.append((frozen(torch.from_numpy(source)[None]).half(), target))
        if not self.pairs:
            raise InputError("None of the validation clips can be read.")

    @torch.no_grad()
    def score(self, model: nn.Module, rebuild: Callable[[Tensor, int], Tensor]) -> Validation:
        """`rebuild` takes a batch of one clip's states, and its length in samples."""
        scores: dict[str, list[float]] = {"mel": [], "pesq": [], "stoi": []}
        examples: dict[str, audio.Samples] = {}
        model.eval()
        for index, (states, target) in enumerate(self.pairs):
            made = rebuild(states, len(target))[0].cpu()
            scores["mel"].append(float(losses.mel(made, torch.from_numpy(target))))
            for measure in (perceptual.pesq, perceptual.stoi):
                with contextlib.suppress(perceptual.UnscorableError):
                    scores[measure.__name__].append(measure(target, made.numpy()))
            if index < _EXAMPLES:
                examples |= {f"original/{index}": target, f"rebuilt/{index}": made.numpy()}
        model.train()
        means = {name: float(np.mean(values)) for name, values in scores.items() if values}
        return Validation(means, means["mel"], examples)
