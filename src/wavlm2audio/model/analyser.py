"""The half of a model that reads audio: its features, loudness and pitch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp import loudness as levels
from wavlm2audio.dsp.padding import has_values, masked, widened
from wavlm2audio.dsp.pitch import track_hertz
from wavlm2audio.encoders.base import Encoder
from wavlm2audio.errors import InputError
from wavlm2audio.model.config import NO_ENCODER, Rates


class Analyser(nn.Module):
    """By itself, it gives the encoder's layers side by side."""

    def __init__(self, rates: Rates, encoder: Encoder | None = None) -> None:
        super().__init__()
        self.rates, self.encoder = rates, encoder  # It is stored apart, and not needed to decode.

    def fuse(self, states: Tensor) -> Tensor:
        """(layers, batch, frames, width) to (batch, frames, any width)."""
        return widened(states).movedim(0, 2).flatten(2)

    def encode(self, audio: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(batch, samples) to (batch, frames, width) features, and each clip's frames."""
        if self.encoder is None:
            raise InputError(NO_ENCODER)
        lengths, hop = checked(audio, "samples", lengths), self.rates.input_hop
        frames = None if lengths is None else (lengths + hop - 1) // hop
        features = self.fuse(self.encoder.encode(audio, lengths))
        if frames is None:
            return features, torch.full(audio.shape[:1], features.shape[1], device=audio.device)
        return masked(features, frames), frames

    def loudness(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch,): each clip's RMS, which the features do not keep."""
        lengths = checked(audio, "samples", lengths)
        return levels.rms(levels.centred(audio, lengths), lengths)[:, 0]

    def pitch(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, 2 frames): Hz, or 0 where unvoiced. It is tracked, so it has no gradient."""
        lengths, hop = checked(audio, "samples", lengths), self.rates.input_hop
        clips = audio if lengths is None else map(lambda x, n: x[:n], audio, lengths)
        tracks = (track_hertz(levels.for_encoder(clip[None], hop)) for clip in clips)
        steps = 2 * -(-audio.shape[1] // hop)
        return torch.cat([functional.pad(hertz, (0, steps - hertz.shape[1])) for hertz in tracks])


def checked(
    batch: Tensor, axes: str, lengths: Tensor | None, kind: str = "a float"
) -> Tensor | None:
    """The lengths, on the batch's device. `axes` names those after the first."""
    _, *width = axes.split(", ")
    fits = isinstance(batch, Tensor) and batch.ndim == 2 + len(width)
    fits = fits and batch.is_floating_point() == (kind == "a float")
    if not (fits and batch.numel() and list(batch.shape[2:]) == list(map(int, width))):
        found = (
            batch.dtype if isinstance(batch, Tensor) else type(batch).__name__,
            tuple(getattr(batch, "shape", ())),
        )
        raise InputError(
            f"The module takes {kind} tensor shaped (batch, {axes}), not {found[0]} {found[1]}."
        )
    if lengths is None:
        return None
    lengths = torch.as_tensor(lengths, device=batch.device)
    if lengths.shape != batch.shape[:1] or lengths.is_floating_point():
        raise InputError(f"Give one integer length for each of the {len(batch)} clips.")
    if has_values(lengths) and ((lengths < 1) | (lengths > batch.shape[1])).any():
        raise InputError(f"Each length must be from 1 to {batch.shape[1]}: {lengths.tolist()}.")
    return lengths.long()
