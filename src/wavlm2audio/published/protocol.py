"""The inference that the authors' page describes, for any model."""

import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from wavlm2audio.dsp.levels import PUBLISHED_PEAK
from wavlm2audio.dsp.waveform import Samples
from wavlm2audio.model.config import Chunking

CHUNKS = Chunking(10, overlap=2.5)


def with_their_peak(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """The peak is known only at the end, so the audio waits on disk."""
    with tempfile.TemporaryFile() as spool:
        peak = 0.0
        for block in blocks:
            peak = max(peak, float(np.abs(block).max(initial=0)))
            spool.write(block.tobytes())
        spool.seek(0)
        gain = np.float32(PUBLISHED_PEAK / peak if peak > 1e-6 else 0)
        while data := spool.read(1 << 20):
            yield np.frombuffer(data, np.float32) * gain
