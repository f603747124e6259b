"""One process under torchrun: trains, stops, resumes, and saves what it held."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

import torch

from wavlm2audio.training.recipe import load_recipe
from wavlm2audio.training.run import train
from wavlm2audio.training.trainable import Trainable

SETTINGS = {"validate_every": 2, "decay": 0.5, "clip_norm": 1e9}


@contextlib.contextmanager
def recording():
    seen, step = {"gradients": [], "weights": []}, Trainable.step

    def recorded(part, factor):
        seen["gradients"].append(torch.cat([weight.grad.flatten() for weight in part.weights]))
        step(part, factor)
        seen["weights"].append(torch.cat([weight.detach().flatten() for weight in part.weights]))

    with mock.patch.object(Trainable, "step", recorded):
        yield seen


if __name__ == "__main__":
    recipe, corpus, folder = map(Path, sys.argv[1:])
    with recording() as held:
        for pause_at in (3, None):
            train(
                load_recipe(recipe, SETTINGS),
                corpus,
                folder / "pair",
                device="cpu",
                pause_at=pause_at,
            )
    torch.save(held, folder / f"rank{os.environ['RANK']}.pt")
