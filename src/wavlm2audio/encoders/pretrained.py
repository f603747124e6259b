"""Any other speech encoder, run by transformers behind its own feature extractor."""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from wavlm2audio.dsp.waveform import RATE, resample
from wavlm2audio.encoders.base import Encoder
from wavlm2audio.nn.layers import full_precision

_PROBE_FRAMES = 100
_SHORTEST = RATE // 10
_inputs: ContextVar[dict[int, Tensor]] = ContextVar("inputs")  # Of each layer, in this thread.


class _DeepEnoughError(Exception):
    """Ends a forward pass at the last hidden state wanted."""


def _note_input(number: int, last: int, _: nn.Module, arguments: Any, named: Any) -> None:
    _inputs.get()[number] = arguments[0] if arguments else named["hidden_states"]
    if number == last:
        raise _DeepEnoughError


class PretrainedEncoder(Encoder):
    """Its frames are transformers' own, with the last repeated to reach the end of the clip.

    Those of another rate are interpolated. No gradient reaches the audio.
    """

    sample_rate, hop, raw, exportable = RATE, 320, True, False

    def __init__(self, model: Any, extractor: Any, depth: int, layers: Sequence[int]) -> None:
        super().__init__()
        self.model, self.extractor, self.depth, self.wanted = model, extractor, depth, tuple(layers)
        self.normalises = bool(getattr(extractor, "do_normalize", False))
        self.fixed_seconds = getattr(extractor, "chunk_length", None)
        stacks = (m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth)
        stack = max(stacks, key=lambda m: sum(weight.numel() for weight in m.parameters()))
        del stack[max(layers) + 1 :]
        deepest = self._deepest_run()
        for number in {*layers, deepest} - {depth}:
            note = partial(_note_input, number, deepest)
            stack[number].register_forward_pre_hook(note, with_kwargs=True)
        self.requires_grad_(False).eval()
        self.width, self._at_our_rate = self._probed()

    def _deepest_run(self) -> int:
        """The last hidden state that transformers computes."""
        return max(self.wanted)

    def _probed(self) -> tuple[int, bool]:
        """The width, and whether there are 50 frames a second."""
        _, frames, width = self._native(torch.arange(_PROBE_FRAMES * self.hop).sin()).shape
        expected = self.fixed_seconds * RATE // self.hop if self.fixed_seconds else _PROBE_FRAMES
        return width, abs(frames - expected) <= 3

    def train(self, mode: bool = True) -> "PretrainedEncoder":
        """It stays frozen, with no dropout or masking."""
        return super().train(False)

    def forward(self, audio: Tensor, frames: Tensor | None = None) -> Tensor:
        return self.encode(audio, None if frames is None else frames * self.hop)

    def encode(self, audio: Tensor, lengths: Tensor | None) -> Tensor:
        size, window = -(-audio.shape[1] // self.hop), round((self.fixed_seconds or 0) * RATE)
        clips = audio if lengths is None else map(lambda x, n: x[:n], audio, lengths)
        made = (torch.cat([self._clip(x) for x in c.split(window or len(c))], 1) for c in clips)
        return torch.stack([functional.pad(x, (0, 0, 0, size - x.shape[1])) for x in made], 1)

    def _clip(self, samples: Tensor) -> Tensor:
        frames = -(-len(samples) // self.hop)
        samples = functional.pad(samples, (0, max(0, _SHORTEST - len(samples))))
        states = self._native(samples)
        if not self._at_our_rate:
            heard = round(self.fixed_seconds * RATE) if self.fixed_seconds else len(samples)
            states = functional.interpolate(states.mT, -(-heard // self.hop), mode="linear").mT
        return states[:, torch.arange(frames).clamp(max=states.shape[1] - 1)]

    def _native(self, samples: Tensor) -> Tensor:
        """(layers, frames, width), as transformers gives them."""
        states = self._hidden_states(samples)
        dtype = next(self.model.parameters()).dtype
        return torch.cat([states[number].to(dtype) for number in self.wanted])

    def _hidden_states(self, samples: Tensor) -> dict[int, Tensor]:
        rate, weight = self.extractor.sampling_rate, next(self.model.parameters())
        given = resample(samples.detach().float().cpu().numpy(), RATE, rate)
        self.extractor.do_normalize = self.normalises
        with full_precision(samples.cpu()):
            inputs = self.extractor(given, sampling_rate=rate, return_tensors="pt")
        states: dict[int, Tensor] = {}
        token = _inputs.set(states)
        with suppress(_DeepEnoughError):
            made = self.model(
                **inputs.to(weight.dtype).to(weight.device), output_hidden_states=True
            )
            states[self.depth] = made.hidden_states[-1]
        _inputs.reset(token)
        return states


class WhisperEncoder(PretrainedEncoder):
    """A short clip's window is mostly silence, which the last layer need only attend to."""

    def _deepest_run(self) -> int:
        return max(0, max(self.wanted) - 1)

    def _probed(self) -> tuple[int, bool]:
        return self.model.config.d_model, True

    def _hidden_states(self, samples: Tensor) -> dict[int, Tensor]:
        whole, last = super()._hidden_states(samples), max(self.wanted)
        frames = -(-len(samples) // self.hop)
        states = {number: state[:, :frames] for number, state in whole.items()}
        if last:
            layer = self.model.layers[last - 1]
            window = layer.self_attn_layer_norm(whole[last - 1])
            x = states[last - 1] + layer.self_attn(window[:, :frames], key_value_states=window)[0]
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
            states[last] = self.model.layer_norm(x) if last == self.depth else x
        return states
