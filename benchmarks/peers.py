"""What we are timed against. The networks have random weights, which changes no timing."""

import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from wavlm2audio.dsp.waveform import RATE, Samples
from wavlm2audio.inference import chunks
from wavlm2audio.model.adapters import DilatedAdapter
from wavlm2audio.published.protocol import CHUNKS


class Baseline(nn.Module):
    """The published architecture as transformers runs it: float32, 10 s chunks, 25% overlap."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.WavLMModel(transformers.WavLMConfig())
        self.adapter = DilatedAdapter(768, 256, 3, (1, 2, 4, 8))
        self.generator = transformers.SpeechT5HifiGan(
            transformers.SpeechT5HifiGanConfig(
                model_in_dim=256, upsample_rates=[8, 5, 4, 2], upsample_kernel_sizes=[16, 10, 8, 4]
            )
        )
        for weight in self.generator.parameters():
            if weight.ndim > 1:  # Otherwise the signal fades into denormal numbers, which are slow.
                nn.init.kaiming_uniform_(weight, a=2)
        self.eval()

    @torch.inference_mode()
    def _chunk(self, samples: Samples) -> Samples:
        batch = torch.tensor(samples, device=self.encoder.device)[None]
        states = self.encoder(batch, output_hidden_states=True).hidden_states
        made = self.generator(self.adapter(torch.stack(states[-9:]).mean(0)))[0].cpu().numpy()
        return np.resize(made, len(samples))

    def reconstruct(self, samples: Samples) -> Samples:
        parts = map(self._chunk, chunks.split([samples], CHUNKS, RATE))
        return np.concatenate(list(chunks.join(parts, CHUNKS, RATE)))


class VocosShape(nn.Module):
    """8 ConvNeXt blocks of 512, 1536 inside, at 94 frames a second, and an inverse STFT."""

    FRAME_RATE = 94

    def __init__(self) -> None:
        super().__init__()
        self.entry = nn.Conv1d(100, 512, 7, padding=3)
        self.mixers = nn.ModuleList(nn.Conv1d(512, 512, 7, padding=3, groups=512) for _ in range(8))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(512), nn.Linear(512, 1536), nn.GELU(), nn.Linear(1536, 512))
            for _ in range(8)
        )
        self.head = nn.Sequential(nn.LayerNorm(512), nn.Linear(512, 1026))

    @torch.inference_mode()
    def forward(self, mel: Tensor) -> Tensor:
        x = self.entry(mel)
        for mixer, block in zip(self.mixers, self.blocks, strict=True):
            x = x + block(mixer(x).mT).mT
        magnitude, phase = self.head(x.mT).mT.chunk(2, 1)
        return torch.istft(
            torch.polar(magnitude.exp(), phase), 1024, 256, window=torch.hann_window(1024)
        )


def score_in_a_plain_loop(reference: str, estimate: str) -> list[list[float]]:
    """The seven measures, one clip after another, each by its library's usual call."""
    # torchcrepe imports torchaudio only to read files, and it may not load beside this torch.
    sys.modules.setdefault("torchaudio", mock.Mock(__spec__=None))
    with warnings.catch_warnings(action="ignore"):
        import librosa
        import pesq
        import pysptk
        import pystoi
        import pyworld
        import soundfile
        import torchcrepe

    def analyse(samples: np.ndarray) -> tuple[np.ndarray, ...]:
        rough, times = pyworld.dio(samples, RATE, frame_period=10)
        envelope = pyworld.cheaptrick(
            samples, pyworld.stonemask(samples, rough, times, RATE), times, RATE
        )
        batch = torch.tensor(samples).float()[None]
        hertz, confidence = torchcrepe.predict(
            batch, RATE, 160, 50, 1000, "tiny", return_periodicity=True, batch_size=128
        )
        mel = librosa.feature.melspectrogram(
            y=samples, sr=RATE, n_fft=1024, hop_length=256, n_mels=80, power=1
        )
        return (
            pysptk.sp2mc(envelope, 24, 0.42)[:, 1:],
            hertz[0].numpy(),
            confidence[0].numpy() > 0.5,
            np.log(mel.clip(1e-5)),
        )

    scores = []
    for path in sorted(Path(reference).rglob("*.wav")):
        real, made = (
            soundfile.read(path)[0],
            soundfile.read(estimate / path.relative_to(reference))[0],
        )
        cepstra, hertz, voiced, mels = zip(analyse(real), analyse(made), strict=True)
        curves = np.stack(hertz)[:, voiced[0] & voiced[1]]
        scores.append(
            [
                6.142 * np.linalg.norm(np.subtract(*cepstra), axis=1).mean(),
                np.sqrt(np.mean(np.subtract(*curves) ** 2)),
                np.corrcoef(curves)[0, 1],
                2 * curves.shape[1] / np.sum(voiced),
                np.abs(np.subtract(*mels)).mean(),
                pesq.pesq(RATE, real, made, "wb"),
                pystoi.stoi(real, made, RATE),
            ]
        )
    return scores
