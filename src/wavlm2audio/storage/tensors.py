"""Files of weights."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Tensors and plain data only: a file that holds code is refused."""
    if path.suffix == ".safetensors":
        return load_file(path)
    with path.open("rb") as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)  # type: ignore[no-any-return]
        except OSError as error:  # It seeks before the start of a truncated archive.
            raise EOFError(error) from error


def fold_weight_norm(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replaces each gain and direction, under either of torch's namings, with their weight."""
    folded = dict(tensors)
    for gain, direction in (
        ("weight_g", "weight_v"),
        ("parametrizations.weight.original0", "parametrizations.weight.original1"),
    ):
        for stem in [key.removesuffix(gain) for key in tensors if key.endswith(gain)]:
            g, v = folded.pop(stem + gain).float(), folded.pop(stem + direction).float()
            axes = [axis for axis, size in enumerate(g.shape) if size == 1]
            folded[stem + "weight"] = v * (g / v.square().sum(axes, keepdim=True).sqrt())
    return folded
