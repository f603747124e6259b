import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.spatial
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from support import RATE, decibels, fail, log_of, median_pitch, relative_error, stoi, succeed

import wavlm2audio
from wavlm2audio import Converter, InputError, audio
from wavlm2audio.conversion import space, transport, voice
from wavlm2audio.conversion.flow_network import Flow
from wavlm2audio.conversion.speaker import Speech
from wavlm2audio.conversion.trimming import without_long_pauses
from wavlm2audio.dsp.levels import frame_levels
from wavlm2audio.dsp.pitch import LOWEST, hertz, track
from wavlm2audio.dsp.waveform import resample
from wavlm2audio.evaluation import pitch, pretrained
from wavlm2audio.generators import source_filter
from wavlm2audio.storage import models

METHODS = ["attention", "knn", "linear", "flow"]


@pytest.mark.parametrize("method", METHODS)
def test_the_voice_changes_and_the_rest_stays(converter, speech, deep, deep_voice, method):
    made = converter.convert(speech, RATE, deep_voice, method=method)
    assert len(made) == len(speech)
    assert decibels(made) == pytest.approx(decibels(speech), abs=0.2)
    assert median_pitch(made) == pytest.approx(median_pitch(deep), rel=0.06)
    before, after = pitch.track(speech), pitch.track(made)
    shifts = np.log2(after.hertz / before.hertz)[before.voiced & after.voiced]
    assert np.mean(np.abs(shifts - np.median(shifts)) < 1 / 12) > 0.85
    own, source, target = (pretrained.voice_print([x]) for x in (made, speech, deep))
    assert own @ target > own @ source


def test_strength_moves_from_the_source_to_the_target(converter, speech, deep_voice):
    made = [converter.convert(speech, RATE, deep_voice, strength=s) for s in (0, 0.5, 1)]
    low, middle, high = map(median_pitch, made[::-1])
    assert high == pytest.approx(median_pitch(speech), rel=0.03)
    assert middle == pytest.approx((low * high) ** 0.5, rel=0.03)
    assert stoi(speech, made[0]) > max(0.88, stoi(speech, made[2]) + 0.1)
    for strength in (-0.1, 1.1, float("nan")):
        with pytest.raises(InputError, match="from 0 to 1"):
            converter.convert(speech, RATE, deep_voice, strength=strength)


def test_the_seed_decides_the_flow(converter, speech, deep_voice):
    first, again, other = (
        converter.convert(speech[:RATE], RATE, deep_voice, method="flow", seed=seed)
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert relative_error(other, first) > 0.01


def test_five_seconds_of_reference_give_intelligible_speech(converter, shared):
    import jiwer

    clips = sorted((shared / "speech/train/librispeech").rglob("*.opus"))
    source, reference = audio.read(clips[0])[: 8 * RATE], audio.read(clips[-1])[: 5 * RATE]
    made = converter.convert(source, RATE, (reference, RATE))
    said, heard = (pretrained.transcribe(x, "whisper-base", "en")[0] for x in (source, made))
    assert jiwer.cer(said, heard) < 0.2


@pytest.mark.parametrize("hiss", [0, 1e-4, 2e-3])
def test_a_references_silence_is_ignored(converter, speech, deep, deep_voice, hiss):
    pause = hiss * np.random.default_rng(0).standard_normal(40 * RATE, np.float32)
    padded = converter.voice((np.concatenate([pause, deep, pause]), RATE))
    assert padded.seconds == pytest.approx(deep_voice.seconds, abs=0.8)
    plain, other = (converter.convert(speech, RATE, v) for v in (deep_voice, padded))
    assert pretrained.voice_print([plain]) @ pretrained.voice_print([other]) > 0.95
    assert not len(without_long_pauses(pause, 320))
    with pytest.raises(InputError, match=r"0\.0 s of speech"):
        converter.voice((pause, RATE))


def test_mains_hum_is_not_taken_for_the_voices_pitch(converter, speech):
    gaps = np.concatenate([np.pad(part, 3000) for part in np.array_split(speech, 30)])
    time = np.arange(len(gaps)) / RATE
    hum = sum(0.004 / k**2 * np.sin(2 * np.pi * 60 * k * time) for k in (1, 2, 3))
    made = converter.convert(speech, RATE, (gaps + hum, RATE))
    assert median_pitch(made) == pytest.approx(median_pitch(speech), rel=0.08)


def test_an_endless_reference_is_read_only_so_far(speech):
    read = []

    def endless():
        while True:
            read.append(len(speech))
            yield speech

    assert len(voice.gather_speech([endless()])) == voice.MOST_SECONDS * RATE
    assert sum(read) < 3 * voice.MOST_SECONDS * RATE


def test_the_output_follows_the_inputs_level(converter, speech, deep, deep_voice):
    stepped = np.concatenate([speech, speech * 10 ** (-30 / 20)])
    loud, quiet = np.split(converter.convert(stepped, RATE, deep_voice), 2)
    assert decibels(loud) - decibels(quiet) == pytest.approx(30, abs=1)
    assert median_pitch(quiet) == pytest.approx(median_pitch(deep), rel=0.08)

    slam = np.random.default_rng(0).uniform(-0.9, 0.9, 3200) * np.geomspace(1, 0.01, 3200)
    made = converter.convert(np.concatenate([speech / 30, slam]), RATE, deep_voice)
    assert decibels(made[: len(speech) - 480]) == pytest.approx(decibels(speech / 30), abs=1.5)


def test_every_chunk_is_converted_alike(converter, speech, deep, deep_voice):
    copies = np.split(converter.convert(np.tile(speech, 6), RATE, deep_voice), 6)
    source, target = (pretrained.voice_print([x]) for x in (speech, deep))
    for copy in copies[1::2]:  # The seams fall in the second and the fourth.
        own = pretrained.voice_print([copy])
        assert own @ target > own @ source
        assert median_pitch(copy) == pytest.approx(median_pitch(deep), rel=0.06)
        assert stoi(copies[0], copy) > 0.8


def test_similarity_does_not_hear_loudness(speech):
    prints = [pretrained.voice_print([speech * gain]) for gain in (1, 0.2)]
    assert prints[0] @ prints[1] > 0.9999


def test_long_input_streams_without_seams(converter, speech, deep_voice):
    blocks, fed = np.array_split(np.resize(speech, 31 * RATE), 31), []
    stream = converter.convert_stream((fed.append(b) or b for b in blocks), deep_voice, strength=0)
    first = next(stream)
    assert len(fed) < 31
    made, source = np.concatenate([first, *stream]), np.concatenate(blocks)
    assert len(made) == len(source)
    seam = slice(9 * RATE, int(10.4 * RATE))
    assert stoi(source[seam], made[seam]) > 0.85
    assert decibels(made[seam]) == pytest.approx(decibels(source[seam]), abs=2)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.sampled_from([1, 2, 319, 320, 321, 700]) | st.integers(1, 12_000),
    st.sampled_from([8_000, 16_000, 44_100]),
    st.sampled_from([0, 1e-4, 1]),
    st.sampled_from(METHODS),
)
def test_any_length_rate_and_level(converter, speech, deep_voice, length, rate, gain, method):
    source = gain * speech[RATE : RATE + length + 2 * (rate > RATE)]
    made = converter.convert(source, rate, deep_voice, method=method)
    assert abs(len(made) - len(source) * RATE / rate) <= 1
    assert np.abs(made).max() <= min(1, 30 * gain + 1e-6)


def test_a_saved_voice_is_the_same_as_its_recordings(tmp_path, speech, deep):
    source, folder, saved = tmp_path / "in.wav", tmp_path / "marie", tmp_path / "Marie.VOICE"
    audio.write(source, speech[: 2 * RATE])
    for index, part in enumerate(np.array_split(deep, 2)):
        audio.write(folder / f"{index}.flac", part)
    succeed("save-voice", folder, "-o", saved)
    succeed("convert", source, "--to", folder, "-o", tmp_path / "a.wav")
    wavlm2audio.convert(source, saved, tmp_path / "b.wav")
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()

    assert "also an input" in fail("convert", source, "--to", folder, "-o", folder / "0.flac")
    with pytest.raises(InputError, match="also an input"):
        wavlm2audio.convert(source, folder, folder / "0.flac")
    assert "must end in .voice" in fail("save-voice", folder, "-o", source)
    assert "only reference" in fail("convert", source, "--to", saved, "--to", folder, "-o", folder)


def test_voice_files_outlive_their_encoder_and_damage_is_named(converter, deep_voice, tmp_path):
    path = tmp_path / "a.voice"
    other = deep_voice.encoder.model_copy(update={"fingerprint": "other"})
    replace(deep_voice, encoder=other, states=deep_voice.states * 0).save(path)
    assert torch.equal(converter.voice(path).states, deep_voice.states)

    whole, tensors = path.read_bytes(), load_file(path)
    save_file(tensors, tmp_path / "b.voice", {"wavlm2audio.voice": json.dumps({"format": 2})})
    with pytest.raises(InputError, match="Upgrade"):
        converter.voice(tmp_path / "b.voice")
    for size in (0, 5, 200, len(whole) - 1):
        (cut := tmp_path / f"{size}.voice").write_bytes(whole[:size])
        with pytest.raises(InputError, match="damaged"):
            converter.voice(cut)


def test_a_truncated_converter_is_named(tmp_path):
    folder = shutil.copytree(models.BUNDLED / "converter", tmp_path / "model")
    for name in ("model.safetensors", "converter.json"):
        (folder / name).write_bytes((folder / name).read_bytes()[:-9])
        with pytest.raises(InputError, match=name):
            Converter.load(folder)


def test_pitch_and_speed_edit_speech_in_its_own_voice(converter, speech):
    higher = converter.convert(speech, RATE, pitch=4)
    assert 12 * np.log2(median_pitch(higher) / median_pitch(speech)) == pytest.approx(4, abs=0.5)
    long = np.tile(speech, 5)  # Three chunks.
    slower = converter.convert(long, RATE, speed=0.8)
    assert abs(len(slower) - len(long) / 0.8) <= 640
    last = slower[-round(len(speech) / 0.8) :]
    assert median_pitch(last) == pytest.approx(median_pitch(speech), rel=0.03)
    levels = frame_levels(resample(last, RATE / 0.8), 320), frame_levels(speech, 320)
    assert np.corrcoef(*(x[:260] for x in levels))[0, 1] > 0.85


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(1, 20_000), st.floats(0.25, 4))
def test_any_speed_gives_its_length(converter, speech, length, speed):
    assert abs(len(converter.convert(speech[:length], RATE, speed=speed)) - length / speed) <= 640


def test_a_key_is_kept_and_voices_blend(converter, speech, deep, deep_voice):
    kept = converter.convert(speech, RATE, deep_voice, keep_pitch=True)
    assert median_pitch(kept) == pytest.approx(median_pitch(speech), rel=0.03)
    high = converter.voice((resample(speech, RATE * 1.2), RATE))
    mixed = converter.convert(speech, RATE, deep_voice, blend=[(high, 0.25)])
    wanted = median_pitch(deep) ** 0.75 * (1.2 * median_pitch(speech)) ** 0.25
    assert median_pitch(mixed) == pytest.approx(wanted, rel=0.03)
    with pytest.raises(InputError, match="total 1 at most"):
        converter.convert(speech, RATE, blend=[(high, 0.7), (deep_voice, 0.7)])


def test_the_command_takes_the_controls(tmp_path, converter, speech, deep_voice):
    source, saved, made = (tmp_path / name for name in ("in.wav", "a:b.voice", "out.wav"))
    audio.write(source, speech[: 2 * RATE])
    deep_voice.save(saved)
    command = "convert", source, "-o", made
    succeed(*command, "--blend", f"{saved}:0.5", "--pitch", -2, "--speed", 1.25)
    wanted = converter.convert(audio.read(source), RATE, saved, strength=0.5, pitch=-2, speed=1.25)
    assert relative_error(audio.read(made), wanted) < 0.01
    assert "--to" in fail(*command)
    assert "VOICE:WEIGHT" in fail(*command, "--blend", saved)
    assert "from 0.25 to 4" in fail(*command, "--speed", 0)


@pytest.mark.parametrize("method", ["knn", "linear"])
def test_a_vocoder_converts_in_its_own_features(method, speech, deep, deep_voice):
    through = Converter.load("latent", device="cpu")
    made = through.convert(speech, RATE, deep_voice, method=method)
    assert (len(made), round(decibels(made) - decibels(speech))) == (len(speech), 0)
    own, source, target = (pretrained.voice_print([x]) for x in (made, speech, deep))
    assert own @ target > own @ source
    with pytest.raises(InputError, match="knn or linear"):
        through.convert(speech, RATE, deep_voice, method="flow")
    with pytest.raises(InputError, match="cannot run live"):
        through.live(deep_voice)


def test_a_voice_saved_with_a_vocoder_serves_the_converter(converter, deep, deep_voice, tmp_path):
    Converter.load("latent").voice((deep, RATE)).save(tmp_path / "a.voice")
    assert torch.equal(converter.voice(tmp_path / "a.voice").states, deep_voice.states)


def test_knn_finds_what_scipy_does():
    source, target = (
        Speech(torch.randn(n, 24) + 3, torch.randn(n, space.SIZE), torch.zeros(2 * n, 2))
        for n in (30, 200)
    )
    centred = (side.content - side.mean_content for side in (source, target))
    nearest = scipy.spatial.distance.cdist(*centred, "cosine").argsort(1)[:, :4]
    wanted = target.mel.numpy()[nearest].mean(1)
    assert relative_error(target.match(source.keys).mel, wanted) < 1e-5


def test_among_equal_frames_those_at_the_wanted_pitch_are_matched():
    contour = torch.stack([torch.linspace(0, 3, 80), torch.ones(80)], -1)
    target = Speech(torch.randn(2, 8).repeat(20, 1), torch.randn(40, 128), contour)
    places = target.match(target.keys[:1], contour[40:42]).places[0].tolist()
    assert {18, 20, 22} < set(places) < {16, 18, 20, 22, 24}


def test_transport_is_the_monge_map(monkeypatch):
    monkeypatch.setattr(transport, "_SHRINKAGE", 0)
    start, end = (torch.randn(8, 50).cov() for _ in range(2))
    wanted = np.linalg.inv(start.numpy()) @ scipy.linalg.sqrtm(start.numpy() @ end.numpy())
    assert relative_error(transport.monge_map(start, end), wanted) < 1e-3


def test_the_flow_learns_both_modes_and_not_their_mean():
    flow = Flow(1, 1, width=32, blocks=1)
    optimiser = torch.optim.Adam(flow.parameters())
    for step in range(250):
        optimiser.param_groups[0]["lr"] = 1e-2 * (1 - step / 250)
        centres = torch.randn(256, 1, 1)
        optimiser.zero_grad()
        flow.loss(centres + 2 * torch.randn(256, 1, 1).sign(), centres).backward()
        optimiser.step()
    with torch.no_grad():
        made = flow.sample(torch.randn(500, 1, 1), torch.ones(500, 1, 1), 16) - 1
    assert 0.3 < (made > 0).float().mean() < 0.7
    assert (made.abs() - 2).abs().median() < 0.4


@pytest.mark.parametrize("wanted", [70, 123, 220, 440])
def test_pulses_and_pitch_labels_agree_with_crepe(wanted):
    contour = torch.tensor([np.log2(wanted / LOWEST), 1]).float().expand(1, 100, 2)
    synthesiser = source_filter.SourceFilter(4, width=8, blocks=0)
    pulses = synthesiser.predict(torch.zeros(1, 50, 4), contour).pulses
    envelope = torch.linspace(3.5, -2, 257).expand(1, 100, -1)
    made = synthesiser.render(source_filter.Filter(envelope, torch.ones_like(envelope), pulses))
    assert median_pitch(made[0].numpy()) == pytest.approx(wanted, rel=0.02)
    octaves, voicing = track(made)[0, 5:-5].unbind(-1)
    assert hertz(octaves).numpy() == pytest.approx(wanted, rel=0.01)
    assert voicing.min() > 0.9
    assert track(0.05 * torch.randn(1, RATE))[..., 1].mean() < 0.3


@pytest.mark.parametrize("mains", [50, 60])
def test_pitch_labels_ignore_mains_hum(speech, mains):
    clean = torch.tensor(speech[: 3 * RATE] * 0.05 / speech.std())[None]
    time = torch.arange(3 * RATE) / RATE
    hum = sum(0.03 / k**3 * torch.sin(2 * torch.pi * mains * k * time) for k in (1, 2))
    wanted, found = (track(x)[0] for x in (clean, clean + hum))
    assert ((found - wanted)[wanted[:, 1] > 0.9, 0].abs() < 0.05).float().mean() > 0.97
    assert found[wanted[:, 1] < 0.1, 1].mean() < 0.15


def test_a_converter_trains_resumes_and_converts(encoder_folder, speech, corpus, tmp_path):
    from wavlm2audio.training.recipe import load_recipe
    from wavlm2audio.training.run import train

    for speaker, speed in enumerate((0.8, 1, 1.1)):
        for clip in range(2):
            samples = np.resize(resample(speech[clip * RATE :], RATE * speed), 8 * RATE)
            audio.write(tmp_path / f"data/{speaker}/{clip}.wav", samples)
    sizes = {"reader_width": 16, "width": 16, "blocks": 1, "flow_blocks": 1}
    sizes |= {"attention_blocks": 1}
    changes = {"encoder": str(encoder_folder), "layers": "0,2", "converter": sizes, "steps": 12}
    changes |= {"batch_size": 2, "crop_frames": 16, "warmup_steps": 10, "ramp_steps": 1}
    changes |= {"validate_every": 2}
    changes |= {"discriminators": ["spectrogram"], "losses.adversarial": 0.01, "losses.pitch": 1}
    recipe = load_recipe("converter", changes | {"validation_clips": 1, "precision": "float32"})
    train(recipe, tmp_path / "data", tmp_path / "whole")
    for pause in (5, None):
        train(recipe, tmp_path / "data", tmp_path / "paused", pause_at=pause)
    whole, paused = (tmp_path / name / "model/model.safetensors" for name in ("whole", "paused"))
    assert whole.read_bytes() == paused.read_bytes()
    log = log_of(tmp_path / "whole")
    assert log[-1]["validation"]["mel"] < log[1]["validation"]["mel"]
    assert {"attention", "flow", "pitch", "adversarial"} <= log[-1].keys()
    made = Converter.load(tmp_path / "whole").convert(speech, RATE, tmp_path / "data/0")
    assert decibels(made) == pytest.approx(decibels(speech), abs=0.5)
    with pytest.raises(InputError, match="speakers with 5 s"):
        train(recipe, corpus, tmp_path / "short")
