"""Pieces of self-contained HTML pages: templates, embedded audio and pictures."""

import base64
import io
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
_RANGE_DB = 80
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


def decibels(samples: Samples) -> Samples:
    """(bins, columns), 0 at the loudest point and no lower than -80."""
    power = power_spectrogram(samples, 512, max(80, len(samples) // _MAX_COLUMNS)).T + 1e-20
    levels: Samples = (10 * np.log10(power / max(power.max(), 1e-12))).clip(min=-_RANGE_DB)
    return levels


def spectrogram_jpeg(samples: Samples) -> bytes:
    """0 to 8 kHz from bottom to top."""
    from matplotlib import colormaps

    pixels = colormaps["magma"](decibels(samples)[::-1] / _RANGE_DB + 1, bytes=True)
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., :3]).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
