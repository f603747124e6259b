import wave
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RATE, decibels, relative_error, stoi

from wavlm2audio import InputError, audio
from wavlm2audio.dsp import loudness
from wavlm2audio.dsp.waveform import from_array
from wavlm2audio.inference import chunks
from wavlm2audio.model.config import Chunking, parse_layers
from wavlm2audio.storage import folders

quick = settings(max_examples=60, deadline=None, derandomize=True)


@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a.wav", 8000, "PCM_16"),
        ("a.wav", 22050, "PCM_U8"),
        ("Été à Paris.WAV", 44100, "PCM_24"),
        ("a:b.wav", 48000, "FLOAT"),
        ("a.flac", 44100, None),
        ("a.aiff", 44100, None),
        ("a.mp3", 44100, None),
        ("a.ogg", 22050, "VORBIS"),
        ("a.ogg", 48000, "OPUS"),
    ],
)
def test_any_format_gives_the_same_speech(name, rate, subtype, speech, tmp_path):
    soundfile.write(tmp_path / name, soxr.resample(speech, RATE, rate), rate, subtype)
    found = audio.read(tmp_path / name)
    assert abs(len(found) - len(speech)) <= 1
    assert np.corrcoef(found[:60_000], speech[:60_000])[0, 1] > 0.9


@pytest.mark.parametrize("suffix", audio.FORMATS)
def test_each_written_format_reads_back(suffix, speech, tmp_path):
    audio.write(tmp_path / f"a{suffix.upper()}", speech)
    found = audio.read(tmp_path / f"a{suffix.upper()}")
    assert abs(len(found) - len(speech)) == 0
    assert np.corrcoef(speech, found[: len(speech)])[0, 1] > 0.97


def test_a_browsers_webm_has_no_length_and_still_opens(speech, tmp_path):
    path = tmp_path / "recording.webm"
    with av.open(path, "w", options={"live": "1"}) as container:
        stream = container.add_stream("libopus", rate=48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(soxr.resample(speech, RATE, 48_000)[None], "flt", "mono")
        frame.rate = 48_000
        container.mux(stream.encode(frame) + stream.encode(None))
    assert audio.duration(path) == pytest.approx(len(speech) / RATE, abs=0.03)
    assert stoi(speech, audio.read(path)) > 0.98


@pytest.mark.parametrize("gains", [(1, 1), (1, 0), (0, 1), (1, -1), (0, 1, 0, 0, 1, 0, 0, 0)])
def test_channels_mix_to_the_mono_speech(gains, speech, tmp_path):
    channels = np.outer(speech, gains)
    soundfile.write(tmp_path / "a.wav", channels, RATE, "FLOAT")
    assert relative_error(audio.read(tmp_path / "a.wav"), speech) < 1e-5
    if len(gains) == 2:
        assert relative_error(from_array(torch.tensor(channels.T), RATE), speech) < 1e-5


def test_a_speaker_who_joins_late_on_the_other_channel_is_kept(speech, tmp_path):
    channels = np.zeros((200 * RATE, 2), np.float32)
    channels[: len(speech), 0] = channels[-len(speech) :, 1] = speech
    soundfile.write(tmp_path / "call.wav", channels, RATE)
    mono = audio.read(tmp_path / "call.wav")
    assert decibels(mono[-len(speech) :]) == pytest.approx(decibels(mono[: len(speech)]), abs=0.01)


def test_integer_arrays_are_scaled(speech):
    assert relative_error(from_array((speech * 32768).astype(np.int16), RATE), speech) < 1e-3


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".m4a"])
def test_truncated_files_are_refused(suffix, speech, tmp_path):
    path = tmp_path / f"a{suffix}"
    audio.write(path, speech)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"truncated|damaged"):
        audio.read(path)


def test_a_playlist_is_not_followed(speech, tmp_path):
    audio.write(tmp_path / "private.wav", speech)
    (tmp_path / "upload.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(InputError, match="not audio"):
        audio.read(tmp_path / "upload.wav")


def test_wav_output_is_plain_16_bit(speech, tmp_path):
    audio.write(tmp_path / "a.wav", speech)
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert file.getparams()[:4] == (1, 2, RATE, len(speech))


def test_a_part_of_a_file_is_read_alone(speech, tmp_path):
    audio.write(tmp_path / "a.flac", np.tile(speech, 4))
    part = audio.read(tmp_path / "a.flac", 9, 2)
    assert len(part) == pytest.approx(2 * RATE, abs=4608)
    assert part.tobytes() in audio.read(tmp_path / "a.flac")[8 * RATE : 12 * RATE].tobytes()


@quick
@given(
    st.lists(st.integers(0, 90), min_size=1),
    st.integers(0, 8),
    st.integers(0, 20),
    st.integers(0, 4),
)
def test_split_then_join_is_the_identity(sizes, overlap, shortest, trim):
    signal = np.random.default_rng(0).random(sum(sizes) + 1, np.float32)
    chunking = Chunking(20, overlap, min(trim, overlap // 2), shortest)
    parts = list(chunks.split(np.split(signal, np.cumsum(sizes)), chunking, 1))
    assert all(len(part) == 20 for part in parts[:-1])
    assert len(parts[-1]) <= 20 + shortest
    joined = chunks.join(parts, chunking, 1)
    np.testing.assert_allclose(np.concatenate(list(joined)), signal, atol=1e-6)


@quick
@given(st.integers(1, 3000), st.floats(0.1, 5))
def test_the_limiter_never_passes_full_scale(length, gain):
    samples = (np.random.default_rng(length).standard_normal(length) * gain).astype(np.float32)
    assert loudness.limited(torch.tensor(samples)[None]).abs().max() <= 0.9901


@quick
@given(
    st.lists(
        st.sampled_from(["a.wav", "A.wav", "a.mp3", "a.mp3.wav", "a-2.wav", "b/a.wav"]), max_size=8
    )
)
def test_output_names_never_collide(names):
    made = folders.distinct_names(list(map(Path, names)), ".wav")
    assert len({str(name).lower() for name in made}) == len(names)


@pytest.mark.parametrize(
    ("text", "layers"), [("3", [3]), ("4-6", [4, 5, 6]), ("6, 2", [2, 6]), ("last:9", range(4, 13))]
)
def test_layers_count_as_transformers_does(text, layers):
    assert parse_layers(text, 12) == tuple(layers)


@pytest.mark.parametrize("text", ["13", "6-4", "last:14", "last:0", "", "-1", "top"])
def test_impossible_layers_are_refused(text):
    with pytest.raises(InputError):
        parse_layers(text, 12)
