"""HiFi-GAN's discriminators, and a cheap one that looks at spectrograms."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from wavlm2audio.dsp.stft import power_spectrogram
from wavlm2audio.generators.hifigan import SLOPE


class _Stack(nn.Module):
    """Gives every layer's output. The last is the score of each patch."""

    def __init__(self, convs: Sequence[nn.Module]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convs)

    def activations(self, x: Tensor) -> list[Tensor]:
        outputs = []
        for conv in self.convs[:-1]:
            x = functional.leaky_relu(conv(x), SLOPE)
            outputs.append(x)
        return [*outputs, self.convs[-1](x)]


class PeriodDiscriminator(_Stack):
    def __init__(self, period: int) -> None:
        widths = pairwise((1, 32, 128, 512, 1024))
        convs = [nn.Conv2d(i, o, (5, 1), (3, 1), (2, 0)) for i, o in widths]
        convs += [nn.Conv2d(1024, 1024, (5, 1), 1, (2, 0)), nn.Conv2d(1024, 1, (3, 1), 1, (1, 0))]
        super().__init__([weight_norm(conv) for conv in convs])
        self.period = period

    def forward(self, audio: Tensor) -> list[Tensor]:
        audio = functional.pad(audio[:, None], (0, -audio.shape[1] % self.period), "reflect")
        return self.activations(audio.unflatten(-1, (-1, self.period)))


class ScaleDiscriminator(_Stack):
    # Channels, kernel, stride and groups.
    LAYERS = (
        *((128, 15, 1, 1), (128, 41, 2, 4), (256, 41, 2, 16), (512, 41, 4, 16)),
        *((1024, 41, 4, 16), (1024, 41, 1, 16), (1024, 5, 1, 1), (1, 3, 1, 1)),
    )

    def __init__(self, halvings: int) -> None:
        convs: list[nn.Module] = []
        inputs = 1
        for outputs, kernel, stride, groups in self.LAYERS:
            conv = nn.Conv1d(inputs, outputs, kernel, stride, kernel // 2, groups=groups)
            convs.append(weight_norm(conv) if halvings else spectral_norm(conv))
            inputs = outputs
        super().__init__(convs)
        self.halvings = halvings

    def forward(self, audio: Tensor) -> list[Tensor]:
        x = audio[:, None]
        for _ in range(self.halvings):
            x = functional.avg_pool1d(x, 4, 2, 2)
        return self.activations(x)


class SpectrogramDiscriminator(_Stack):
    """Frequencies are channels, so it is all matrix products and quick on a processor."""

    def __init__(self, size: int) -> None:
        widths = pairwise((size // 2 + 1, 128, 128, 128, 1))
        convs = [nn.Conv1d(i, o, 3, 1 + (0 < n < 3), 1) for n, (i, o) in enumerate(widths)]
        super().__init__([weight_norm(conv) for conv in convs])
        self.size = size

    def forward(self, audio: Tensor) -> list[Tensor]:
        power = power_spectrogram(audio, self.size, self.size // 4) / self.size
        return self.activations(torch.log(power + 1e-9).mT / 4 + 3)


def build(kinds: Sequence[str]) -> nn.ModuleList:
    families: dict[str, tuple[type[_Stack], tuple[int, ...]]] = {
        "period": (PeriodDiscriminator, (2, 3, 5, 7, 11)),
        "scale": (ScaleDiscriminator, (0, 1, 2)),
        "spectrogram": (SpectrogramDiscriminator, (256, 1024)),
    }
    chosen = (families[kind] for kind in kinds)
    return nn.ModuleList(family(size) for family, sizes in chosen for size in sizes)  # type: ignore[arg-type]
