"""What happens to speech in real use: rooms, telephones, codecs, changes of level, and more."""

import io

import av
import numpy as np
import torch

from wavlm2audio.dsp import levels, stft
from wavlm2audio.dsp.spectrum import Inverse
from wavlm2audio.dsp.waveform import RATE, Samples, resample

_BANDS_HZ = np.array([0, 100, 250, 600, 1500, 3500, 8000])


def _spectrum_size(length: int) -> int:
    return -(-length // 4096) * 4096


def _filtered(samples: Samples, response: np.ndarray) -> Samples:
    spectrum = np.fft.rfft(samples, 2 * (len(response) - 1)) * response.astype(np.complex64)
    return np.fft.irfft(spectrum)[: len(samples)].astype(np.float32)


def _hertz(samples: Samples) -> np.ndarray:
    return np.fft.rfftfreq(_spectrum_size(len(samples)), 1 / RATE)


def coloured(samples: Samples, spread_db: float, random: np.random.Generator) -> Samples:
    """Through a random equaliser."""
    curve = np.interp(_hertz(samples), _BANDS_HZ, random.normal(0, spread_db, len(_BANDS_HZ)))
    return _filtered(samples, 10 ** (curve / 20))


def noise(length: int, spread_db: float, random: np.random.Generator) -> Samples:
    return coloured(random.standard_normal(length, np.float32), spread_db, random)


def mixed(samples: Samples, other: Samples, under_db: float) -> Samples:
    gain = levels.rms(samples) / max(levels.rms(other), 1e-9) * 10 ** (-under_db / 20)
    return samples + other * np.float32(gain)


def faster(samples: Samples, speed: float) -> Samples:
    """Played at another speed, which moves the pitch and the formants together."""
    return resample(samples, RATE * speed)


def band_limited(samples: Samples, low: float, high: float, order: int = 8) -> Samples:
    """With the magnitude of a Butterworth filter at each edge."""
    hertz = _hertz(samples).clip(min=1)
    edges = (1 + (low / hertz) ** (2 * order)) * (1 + (hertz / high) ** (2 * order))
    return _filtered(samples, edges**-0.5)


def in_a_room(
    samples: Samples, seconds: float, under_db: float, random: np.random.Generator
) -> Samples:
    """The reverberation takes `seconds` to fall by 60 dB, and is `under_db` the direct sound."""
    time = np.arange(int(seconds * RATE)) / RATE
    tail = random.standard_normal(len(time)) * 10 ** (-3 * time / seconds) * (time > 0.002)
    tail *= 10 ** (-under_db / 20) / np.linalg.norm(tail)
    return _filtered(samples, 1 + np.fft.rfft(tail, _spectrum_size(len(samples) + len(tail))))


def through_codec(samples: Samples, codec: str, bit_rate: int) -> Samples:
    pcm = levels.normalise_peak(np.pad(samples, (0, 2048)))
    frame = av.AudioFrame.from_ndarray(pcm[None], format="flt", layout="mono")
    frame.rate = RATE
    with av.open(buffer := io.BytesIO(), "w", format="nut") as container:
        stream = container.add_stream(codec, RATE, {"b": str(bit_rate)}, layout="mono")
        assert isinstance(stream, av.AudioStream)
        container.mux(stream.encode(frame) + stream.encode(None))
    buffer.seek(0)
    with av.open(buffer, "r") as container:
        mono = av.AudioResampler("flt", "mono", RATE)
        frames = [part for frame in container.decode(audio=0) for part in mono.resample(frame)]
    decoded: Samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return decoded[: len(samples)]


def whispered(samples: Samples, random: np.random.Generator) -> Samples:
    """Noise under each frame's smoothed envelope, without the low band that voicing fills."""
    size, hop = 512, 128
    padded = np.pad(samples, (0, -len(samples) % hop))
    cepstra = np.fft.irfft(np.log(np.abs(stft.stft(padded, size, hop, (size - hop) // 2)) + 1e-7))
    cepstra[:, 28:-27] = 0
    breath = np.fft.rfft(random.standard_normal(cepstra.shape)) * np.exp(np.fft.rfft(cepstra).real)
    pairs = torch.view_as_real(torch.from_numpy(breath))[None].float()
    made = band_limited(Inverse(pairs, hop)(pairs)[0, : len(samples)].numpy(), 600, RATE, 2)
    return made * np.float32(levels.rms(samples) / max(levels.rms(made), levels.SILENCE))


def music(length: int, random: np.random.Generator) -> Samples:
    """Plucked notes that overlap."""
    total, time = np.zeros(length, np.float32), np.arange(RATE, dtype=np.float32) / RATE
    for start in random.integers(length, size=1 + 4 * length // RATE):
        turns = np.float32(2 * np.pi * 110 * 2 ** (random.integers(36) / 12)) * time
        note = sum(np.sin(k * turns) * np.exp(-(3 + k) * time) / k for k in range(1, 6))
        total[start : start + RATE] += np.asarray(note)[: length - start]
    return total
