"""Pieces of self-contained HTML pages: templates, embedded audio and pictures."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from wavlm2audio.dsp.stft import power_spectrogram
from wavlm2audio.dsp.waveform import Samples
from wavlm2audio.storage import audio_writer

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("wavlm2audio.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
RANGE_DB = 80
_MAX_COLUMNS = 1200


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def audio_url(samples: Samples) -> str:
    """Lossless, since the listener is there to judge faults."""
    buffer = io.BytesIO()
    audio_writer.encode(buffer, [samples], ".flac")
    return data_url("audio/flac", buffer.getvalue())


def decibels(*clips: Samples) -> list[Samples]:
    """(bins, columns) for each, with 0 at the loudest point of all, down to -RANGE_DB."""
    powers = [power_spectrogram(x, 512, max(80, len(x) // _MAX_COLUMNS)).T + 1e-20 for x in clips]
    loudest = max([1e-12, *(power.max() for power in powers)])
    return [(10 * np.log10(power / loudest)).clip(min=-RANGE_DB) for power in powers]


def spectrograms(*clips: Samples) -> Iterator[bytes]:
    """JPEG pictures on one scale, with 0 to 8 kHz from bottom to top."""
    from matplotlib import colormaps

    for levels in decibels(*clips):
        pixels, buffer = colormaps["magma"](levels[::-1] / RANGE_DB + 1, bytes=True), io.BytesIO()
        Image.fromarray(pixels[..., :3]).save(buffer, "JPEG", quality=80)
        yield buffer.getvalue()
