"""Live conversion: in Python, on pipes, and between sound devices."""

import shutil
import subprocess

import numpy as np
import pytest
import torch
from support import (
    COMMAND,
    RATE,
    decibels,
    fail,
    median_pitch,
    relative_error,
    stoi,
    streamed,
    tiny_encoder,
)

from benchmarks import loopback
from wavlm2audio import audio, demo_clip
from wavlm2audio.conversion import attention, running, space
from wavlm2audio.conversion.live_output import MARGIN, Synthesiser
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.dsp.waveform import to_pcm
from wavlm2audio.encoders import causal
from wavlm2audio.evaluation import pretrained
from wavlm2audio.generators.source_filter import SourceFilter
from wavlm2audio.inference.relay import Relay
from wavlm2audio.nn.history import History
from wavlm2audio.storage.encoders import EncoderSource


@pytest.fixture(scope="module")
def whole(converter, speech, deep_voice):
    return streamed(converter.live(deep_voice), speech)


@pytest.fixture(scope="module")
def saved(deep_voice, tmp_path_factory):
    deep_voice.save(path := tmp_path_factory.mktemp("voice") / "deep.voice")
    return path


def test_it_is_near_offline_conversion(converter, speech, deep, deep_voice, whole):
    offline = converter.convert(speech, RATE, deep_voice)
    assert len(whole) == len(speech)
    assert stoi(offline, whole) > 0.75
    assert abs(loopback.lag(speech, whole)) < 0.015
    assert decibels(whole) == pytest.approx(decibels(speech), abs=1.5)
    assert median_pitch(whole) == pytest.approx(median_pitch(deep), rel=0.08)
    own, source, target = (pretrained.voice_print([x]) for x in (whole, speech, deep))
    assert own @ target > own @ source


@pytest.mark.parametrize("rate", [None, 44_100])
def test_any_blocks_give_the_same_within_the_latency(converter, speech, deep_voice, rate):
    live, said = converter.live(deep_voice, rate=rate), speech[: 2 * RATE + 7]
    wanted = streamed(live, said)
    assert len(wanted) == round(len(said) * live.sample_rate / RATE)
    made, given = [], 0
    for block in np.split(said, np.sort(np.random.default_rng(0).integers(len(said), size=900))):
        made.append(live.push(block))
        given += len(block)
        assert given / RATE - sum(map(len, made)) / live.sample_rate <= live.latency
    assert relative_error(np.concatenate([*made, live.flush()]), wanted) < 1e-6
    assert rate or live.latency <= 0.2


@pytest.mark.parametrize("hiss", [0, 1e-3])
def test_pauses_stay_quiet_and_levels_are_followed(converter, speech, deep_voice, hiss):
    pause = hiss * np.random.default_rng(0).standard_normal(RATE, np.float32)
    said = speech[: 2 * RATE]
    made = streamed(converter.live(deep_voice), np.concatenate([pause, said, pause, said / 10]))
    before, loud, between, quiet = np.split(made, [RATE, 3 * RATE, 4 * RATE])
    assert max(before[:-800].std(), between[1600:-800].std()) <= 2 * hiss + 1e-5
    assert decibels(loud) - decibels(quiet) == pytest.approx(20, abs=2)


@pytest.mark.parametrize("hum", [0, 0.01])
def test_a_held_low_note_is_not_taken_for_hum(converter, deep_voice, hum):
    turns = 2 * np.pi * np.arange(3 * RATE) / RATE
    note = sum(level * np.sin(105 * k * turns) for k, level in [(1, 0.1), (2, 0.05), (4, 0.02)])
    sung = note * (turns > 2 * np.pi) + hum * np.sin(50 * turns)
    made = streamed(converter.live(deep_voice, keep_pitch=True), sung)
    assert median_pitch(made[2 * RATE :]) == pytest.approx(105, rel=0.03)


@pytest.mark.parametrize(("family", "large"), [("wav2vec2", False), ("wavlm", True)])
def test_the_streamed_transformer_is_the_one_trained_on(family, large, speech, tmp_path):
    tiny_encoder(family, large=large).save_pretrained(tmp_path)
    encoder, clip = (
        EncoderSource.open(str(tmp_path)).load([0, 2]),
        torch.tensor(np.resize(speech, 390 * 320)),
    )
    transformer, history = causal.CausalTransformer(encoder), History()
    blocks = encoder.convolve(clip[None], None, aligned=True).split(3, 1)
    states = torch.cat([transformer(block, history) for block in blocks], 2)[:, :, causal.AHEAD :]
    assert relative_error(states, transformer.whole(clip[None])[:, :, : -causal.AHEAD]) < 1e-4
    # The encoder itself sees no more of a clip that ends there.
    ending = encoder.hidden_states(torch.cat(blocks[:10], 1))[0, :, -5:-2]
    assert relative_error(states[0, :, 25:28], ending) < 1e-4
    if encoder.relative:
        times = torch.arange(400)
        wanted = encoder.relative(times[None])[:, 300:]
        assert torch.equal(encoder.relative.between(times[300:] - 300, times - 300), wanted)


@pytest.mark.parametrize("level", [1, 0.01])
@torch.no_grad()
def test_a_stream_is_normalised_as_its_whole_clip_is(converter, speech, level):
    said, encoder = speech[: len(speech) // 960 * 960], converter.engine.for_live[1]
    stream, gains = causal.CausalEncoder(encoder), running.Level()
    heard, states = torch.zeros(1, 2 * causal.MARGIN), []
    for block in torch.tensor(said * level).split(960):
        heard, gain = torch.cat([heard, block[None]], 1), gains.gain(float(block.var()))
        gains.judge(1)
        states.append(stream(heard, gain, is_speech=gains.speaking)[0, 0])
    late = heard[:, causal.MARGIN : -causal.MARGIN] / level
    wanted = stream.transformer.whole(late)[0, 0]
    assert relative_error(torch.cat(states)[52:], wanted[50:-2]) < 0.25


@torch.no_grad()
def test_the_streamed_networks_are_the_whole_ones():
    network = attention.ReferenceAttention(12, width=16, blocks=2)
    decoder = SourceFilter(space.SIZE, width=16, blocks=2, bounded=True)
    source, target = (
        Speech(torch.randn(n, 12), torch.randn(n, space.SIZE), torch.rand(2 * n, 2))
        for n in (60, 9)
    )
    memory, given = network.remember(target.reference), (source.keys, source.mel, source.contour)
    blocks, history = list(zip(*(x[None].chunk(20, 1) for x in given), strict=True)), History()
    mel = torch.cat([network(*block, memory, history) for block in blocks], 1)
    wanted = network(*(x[None] for x in given), memory)
    assert relative_error(mel[:, 20:], wanted[:, 18:-2]) < 1e-5

    synthesiser, contour = Synthesiser(decoder), torch.tensor([1.3, 1]).expand(1, 6, 2)
    decoder.exit.weight[:96] = decoder.exit.weight[0] * 3  # A level that varies, to find a lag by.
    shapes = [decoder.envelope(mel, contour, history) for _, mel, _ in blocks]
    envelope = decoder.envelope(source.mel[None], contour[:, :1].expand(1, 120, 2))[0]
    streamed_envelope = torch.cat([shape[0] for shape in shapes], 1)
    assert relative_error(streamed_envelope[:, 40:], envelope[:, 38:-2]) < 1e-5
    made = torch.cat([synthesiser(*shape, contour) for shape in shapes], 1)
    wanted = decoder(source.mel[None], contour[:, :1].expand(1, 120, 2))
    late = 320 + MARGIN
    assert abs(loopback.lag(wanted[0, 6400:-late].numpy(), made[0, 6400 + late :].numpy())) < 0.003


def test_raw_pcm_goes_through_pipes(speech, saved, converter):
    said = to_pcm(speech[:RATE])
    command = [*COMMAND, "live", "--raw", "--to", saved]
    piped = subprocess.run(command, input=said.tobytes(), capture_output=True, check=True).stdout
    wanted = streamed(converter.live(saved), said)
    assert relative_error(np.frombuffer(piped, "<i2") / 32768, wanted) < 0.01
    wide = subprocess.run(
        [*command, "--rate", "48000"], input=bytes(3200), capture_output=True, check=True
    )
    assert (len(wide.stdout), wide.stderr) == (9600, b"")
    refused = subprocess.run(
        command, input=demo_clip().read_bytes(), capture_output=True, check=False
    )
    assert (refused.returncode, refused.stdout) == (1, b"")
    assert b"an audio file" in refused.stderr


def test_a_slow_machine_drops_speech_and_not_time():
    relay, block = Relay(lambda samples: samples, RATE, RATE, 0.06), np.ones(320, np.float32)

    def run(ticks, every):
        played = []
        for tick in range(1, ticks + 1):
            relay.record(block)
            if tick % every == 0:
                relay.work()
            played.append(relay.play(320))
            assert relay.buffered_seconds <= 0.21
        return np.concatenate(played)

    assert run(200, 3)[RATE // 4 :].all()
    assert relay.dropouts == 0
    run(200, 50)
    assert relay.dropouts >= 4
    assert relay.dropped_seconds > 2
    assert run(200, 3)[RATE:].all()


def test_from_a_microphone_to_a_speaker(saved, deep, tmp_path):
    if not shutil.which("pactl") or subprocess.run(["pactl", "info"], check=False).returncode:
        pytest.skip("No PulseAudio server is running")
    audio.write(clip := tmp_path / "clip.wav", audio.read(demo_clip()))
    # A busy machine drops blocks, so nothing here depends on their timing.
    options = "--to", saved, "--latency", 1
    played, heard, said = loopback.through_live(clip, tmp_path, *options)
    assert "Stopped" in said
    assert decibels(heard) > decibels(played) - 10
    assert median_pitch(heard) == pytest.approx(median_pitch(deep), rel=0.1)
    assert "--list-devices" in fail("live", "--to", saved, "--input-device", "no such thing")
