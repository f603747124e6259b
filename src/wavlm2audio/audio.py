"""Audio files in and out, as mono float32 arrays at 16 kHz unless a rate is given."""

from wavlm2audio.storage.audio_reader import SUFFIXES, AudioError, duration, read, stream
from wavlm2audio.storage.audio_writer import FORMATS, write

__all__ = ["FORMATS", "SUFFIXES", "AudioError", "duration", "read", "stream", "write"]
