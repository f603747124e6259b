"""Audio as people really save it: damaged, cut, joined, in video, and on several channels."""

import logging

import av
import numpy as np
import pytest
import soundfile
import torch
from support import RATE, decibels, fail, relative_error, stoi, succeed

from wavlm2audio import InputError, audio
from wavlm2audio.dsp.waveform import from_array, resample


def mux(path, codec, *tracks, rate=RATE, kind=None, default=0, picture=0, **options):
    """`picture` is the seconds of video to add."""
    with av.open(path, "w", format=kind, options=options) as container:
        streams = [container.add_stream(codec, rate, {"b": "64000"}, layout="mono") for _ in tracks]
        for index, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default.value * (index == default)
        packets = []
        if picture:
            video = container.add_stream("mpeg4", 10, width=32, height=32)
            for index in range(10 * picture):
                image = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
                image.pts = index
                packets += video.encode(image)
            packets += video.encode(None)
        for stream, track in zip(streams, tracks, strict=True):
            samples = resample(track, RATE, rate)
            for start in range(0, len(samples), 1024):
                frame = av.AudioFrame.from_ndarray(samples[None, start:][:, :1024], "flt", "mono")
                frame.rate, frame.pts = rate, start
                packets += stream.encode(frame)
            packets += stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("wavlm2audio"), "propagate", True)
    return caplog


CONTAINERS = {
    "a.wav": ("pcm_s16le", {}),
    "adpcm.wav": ("adpcm_ms", {}),
    "a.rf64": ("pcm_s16le", {"kind": "wav", "rf64": "always"}),
    "a.w64": ("pcm_s16le", {}),
    "a.caf": ("pcm_s16be", {}),
    "a.au": ("pcm_s16be", {}),
    "a.aiff": ("pcm_s16be", {}),
    "a.flac": ("flac", {}),
    "a.wv": ("wavpack", {}),
    "a.mp3": ("libmp3lame", {}),
    "a.ogg": ("libopus", {}),
    "a.webm": ("libopus", {}),
    "a.wma": ("wmav2", {}),
    "a.wmv": ("wmav2", {"picture": 7}),
    "a.m4a": ("aac", {"movflags": "faststart"}),
    "a.mkv": ("aac", {"picture": 7}),
    "a.avi": ("pcm_s16le", {"picture": 5}),
    "a.mov": ("aac", {"picture": 7, "movflags": "faststart"}),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_whole_files_are_read_and_truncated_ones_named(name, speech, tmp_path, warnings):
    codec, options = CONTAINERS[name]
    path = mux(tmp_path / name, codec, speech, **options)
    assert len(audio.read(path)) == pytest.approx(len(speech), abs=2100)
    assert not warnings.messages
    content = path.read_bytes()
    for share in (0.6, 0.83):
        path.write_bytes(content[: int(share * len(content))])
        with pytest.raises(InputError, match="truncated"):
            audio.read(path)


def test_a_wav_from_a_pipe_or_with_a_cut_tag_is_whole(speech, tmp_path, warnings):
    content = mux(tmp_path / "a.wav", "pcm_s16le", speech).read_bytes()
    size = content.index(b"data") + 4
    tagged = content[:4] + (len(content) + 5000).to_bytes(4, "little") + content[8:]
    for changed in (
        content[:size] + b"\xff\xff\xff\xff" + content[size + 4 :],
        content[:size] + b"\x00\xf0\xff\x7f" + content[size + 4 :],
        tagged + b"LIST" + (5000).to_bytes(4, "little") + b"INFO",
    ):
        (tmp_path / "a.wav").write_bytes(changed)
        assert stoi(speech, audio.read(tmp_path / "a.wav")) > 0.999


def test_joined_and_padded_mp3s_lose_nothing(speech, tmp_path, warnings):
    one = mux(tmp_path / "1.mp3", "libmp3lame", speech, rate=44_100).read_bytes()
    other = mux(tmp_path / "2.mp3", "libmp3lame", speech, rate=22_050).read_bytes()
    for content, copies in ((one + one, 2), (one + other, 2), (one + bytes(9000), 1)):
        (tmp_path / "a.mp3").write_bytes(content)
        assert len(audio.read(tmp_path / "a.mp3")) == pytest.approx(copies * len(speech), abs=3000)
    assert not warnings.messages


@pytest.mark.parametrize("filler", [bytes, np.random.default_rng(0).bytes], ids=["zeros", "noise"])
@pytest.mark.parametrize("name", ["a.mp3", "a.flac", "a.ogg"])
def test_a_hole_gets_one_warning_with_its_seconds(name, filler, speech, tmp_path):
    path = mux(tmp_path / name, CONTAINERS[name][0], np.tile(speech, 2))
    content = bytearray(path.read_bytes())
    middle, size = len(content) // 2, len(content) // 20
    content[middle : middle + size] = filler(size)
    path.write_bytes(content)
    (line,) = succeed("encode", path, "-o", tmp_path / "a.npy").err.splitlines()
    lost = 2 * len(speech) / RATE - len(np.load(tmp_path / "a.npy")) / 50
    assert name in line
    assert float(line.split(": ")[-1].split()[0]) == pytest.approx(lost, abs=0.15)


def test_a_flac_cut_between_frames_keeps_its_old_header(speech, tmp_path):
    path = mux(tmp_path / "a.flac", "flac", speech)
    with av.open(path) as container:
        cut = next(packet.pos for packet in container.demux() if packet.pts >= 2 * RATE)
    path.write_bytes(path.read_bytes()[:cut])
    assert len(audio.read(path)) == pytest.approx(2 * RATE, abs=4608)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_the_default_track_is_read_unless_another_is_chosen(name, speech, tmp_path):
    (tmp_path / "in").mkdir()
    path = mux(tmp_path / "in" / name, "aac", speech / 100, speech, default=1)
    (tmp_path / "in/notes.TXT").touch()
    for track, gain in ((None, 1), (1, 0.01)):
        chosen = ["--track", track] if track else []
        printed = succeed("reconstruct", path.parent, "-o", tmp_path / "out", *chosen).err
        assert "Skipped: 1 .txt" in printed
        made = audio.read(tmp_path / "out/a.wav")
        assert decibels(made) == pytest.approx(decibels(gain * speech), abs=1)
    assert "1 to 2, not 3" in fail("reconstruct", path, "-o", tmp_path / "a.wav", "--track", 3)


def test_a_tag_in_latin_1_is_no_obstacle(speech, tmp_path):
    with soundfile.SoundFile(tmp_path / "a.wav", "w", RATE, 1) as file:
        file.title = "caf?"
        file.write(speech)
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes().replace(b"caf?", b"caf\xe9"))
    assert len(audio.read(tmp_path / "a.wav")) == len(speech)


@pytest.mark.parametrize("under", [20, 40])
def test_a_guest_who_says_little_is_kept(under, speech, tmp_path):
    channels = 1e-5 * np.random.default_rng(0).standard_normal((14 * len(speech), 2))
    channels[: -len(speech), 0] += np.tile(speech, 13)
    channels[-RATE:, 1] += speech[:RATE] * 10 ** (-under / 20)
    soundfile.write(tmp_path / "a.wav", channels, RATE, "FLOAT")
    for mono in (audio.read(tmp_path / "a.wav"), from_array(channels, RATE)):
        assert decibels(mono[:RATE]) - decibels(mono[-RATE:]) == pytest.approx(under, abs=0.1)


def test_hiss_or_a_leak_on_the_other_channel_does_not_halve_the_level(speech):
    for other in (1e-4 * np.random.default_rng(0).standard_normal(len(speech)), speech / 300):
        assert np.array_equal(from_array([speech, other], RATE), speech)


def test_integers_are_read_at_their_scale_or_refused(speech):
    values = np.rint(speech * 32768)
    for given in (values.astype(int).tolist(), values.astype("i4"), values.astype("i4") << 16):
        assert relative_error(from_array(given, RATE), speech) < 1e-3
    for given in (values, values.astype("i4") << 8):
        with pytest.raises(InputError, match="scale"):
            from_array(given, RATE)


def test_write_takes_what_reconstruct_does(speech, tmp_path):
    path, tensor = tmp_path / "a.wav", torch.tensor(speech, requires_grad=True)
    for given in ((speech * 32768).astype(np.int16), tensor, speech[None], [tensor, tensor]):
        audio.write(path, given)
        assert relative_error(audio.read(path), speech) < 1e-3
    for given in (None, [], iter([]), speech * np.nan, speech * 32768, np.zeros((4, 99)), "text"):
        with pytest.raises(InputError):
            audio.write(path, given)
    assert list(tmp_path.iterdir()) == [path]
    assert len(audio.read(path)) == len(speech)


def test_ac3_hidden_in_a_wav_is_decoded_and_not_played_as_noise(speech, tmp_path):
    with av.open(bursts := tmp_path / "bursts", "w", format="spdif") as container:
        stream = container.add_stream("ac3", 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(resample(speech, RATE, 48_000)[None], "flt", "mono")
        frame.rate = 48_000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    soundfile.write(tmp_path / "a.wav", np.fromfile(bursts, "<i2").reshape(-1, 2), 48_000)
    assert audio.read(tmp_path / "a.wav").std() == pytest.approx(speech.std(), rel=0.05)
