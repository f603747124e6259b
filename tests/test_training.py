import json
import math
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import RATE, fail, log_of, relative_error, started, succeed, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from wavlm2audio import InputError, Vocoder, audio
from wavlm2audio.corpus.clips import hold_out, read_clips
from wavlm2audio.storage import writing
from wavlm2audio.training.data import augment, pieces
from wavlm2audio.training.data.rolling import RollingCrops, read_audio
from wavlm2audio.training.data.window import Place
from wavlm2audio.training.losses import audio as losses
from wavlm2audio.training.recipe import load_recipe, recipe_names
from wavlm2audio.training.run import train
from wavlm2audio.training.tasks.validation import Validation
from wavlm2audio.training.tasks.vocoder import VocoderTask

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def weights(run):
    return load_file(run / "model/model.safetensors")


def assert_same_weights(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)


@pytest.fixture
def trained(tiny_recipes, corpus, tmp_path):
    def go(recipe, name="run", data=corpus, pause_at=None, **settings):
        train(load_recipe(tiny_recipes[recipe], settings), data, tmp_path / name, pause_at=pause_at)
        return tmp_path / name

    return go


@pytest.mark.parametrize("cache_gigabytes", [40, 0], ids=["cached", "streamed"])
def test_it_learns_and_logs(cache_gigabytes, trained, speech):
    run = trained(
        "fast", steps=70, cache_gigabytes=cache_gigabytes, learning_rate=0.01, batch_size=4
    )
    log = log_of(run)
    assert [line["step"] for line in log] == list(range(1, 71))
    assert np.mean([line["magnitude"] for line in log[-9:]]) < 0.75 * np.mean(
        [x["magnitude"] for x in log[:3]]
    )
    plain = {"mel", "pesq", "stoi"}
    assert set(log[-1]["validation"]) == plain | {f"{name}_when_hard" for name in plain}
    assert (run / "cache").exists() == bool(cache_gigabytes)
    assert len(Vocoder.load(run / "model").reconstruct(speech, RATE)) == len(speech)
    tags = EventAccumulator(str(run / "tensorboard")).Reload().Tags()
    assert {"train/loss", "validation/pesq", "fusion/layer_3"} <= set(tags["scalars"])
    assert tags["audio"]
    assert tags["images"]


@pytest.mark.parametrize(
    ("recipe", "settings"), [("fast", {"layers": 0}), ("fast", {"cache_gigabytes": 0}), ("gan", {})]
)
def test_a_paused_run_ends_with_the_same_weights(recipe, settings, trained):
    for step in (1, 4):
        assert len(log_of(trained(recipe, "paused", pause_at=step, **settings))) == step
    assert_same_weights(trained(recipe, "paused", **settings), trained(recipe, "alone", **settings))


def test_signals_and_kills_lose_nothing(tiny_recipes, corpus, tmp_path):
    def command(name):
        return "train", tiny_recipes["gan"], "--data", corpus, "-o", tmp_path / name, "--steps", 60

    run = tmp_path / "stopped"
    for number, step in ((signal.SIGTERM, 3), (signal.SIGINT, 15), (signal.SIGKILL, 30)):
        with started(*command("stopped")) as process:
            wait_until(lambda step=step: len(log_of(run)) >= step, process)
            process.send_signal(number)
            assert process.wait() != 0
        saved = torch.load(run / "checkpoint.pt", weights_only=True)["position"]["step"]
        assert (saved == len(log_of(run))) == (number != signal.SIGKILL)
    succeed(*command("stopped"))
    succeed(*command("alone"))
    assert_same_weights(run, tmp_path / "alone")
    assert [line["step"] for line in log_of(run)] == list(range(1, 61))


def test_a_failed_save_leaves_the_last_checkpoint_whole(trained, monkeypatch):
    def dies_half_way(path, content):
        whole(path, bytes(content)[: len(content) // 2])
        raise KeyboardInterrupt

    whole, checkpoint = Path.write_bytes, trained("gan", pause_at=3) / "checkpoint.pt"
    before = checkpoint.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(VocoderTask, "export", lambda *_: None)
        patch.setattr(Path, "write_bytes", dies_half_way)
        trained("gan")
    assert checkpoint.read_bytes() == before
    assert_same_weights(trained("gan"), trained("gan", "alone"))


def test_two_processes_match_one_on_the_joined_batch(tiny_recipes, corpus, trained, tmp_path):
    script = Path(__file__).with_name("distributed_worker.py")
    with started(
        *LOOPBACK, script, tiny_recipes["gan"], corpus, tmp_path, command=TORCHRUN
    ) as process:
        assert process.wait(180) == 0
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    log = log_of(tmp_path / "pair")
    assert [line["step"] for line in log if "validation" in line] == [2, 4, 6]
    assert [line["learning_rate"] for line in log] == [
        2e-4 * 0.5 ** (step // 2) for step in range(6)
    ]

    from distributed_worker import SETTINGS, recording

    for name, shares in {"joined": {"batch_size": 4}, "accumulated": {"accumulation": 2}}.items():
        with recording() as alone:
            trained("gan", name, pause_at=3, **SETTINGS | shares)
        # The generator's first three steps, and the discriminators' first.
        for found, wanted in zip(first["gradients"][:4], alone["gradients"], strict=True):
            assert (found - wanted).norm() < 0.01 * wanted.norm()


def test_early_stopping_keeps_the_best_model(trained, monkeypatch):
    def scripted(values):
        remaining = iter(values)
        monkeypatch.setattr(VocoderTask, "validate", lambda *_: Validation({}, next(remaining)))

    scripted([0.1, 0.1, 5, 4, 6, 7])  # The first two fall in the warm-up, and do not count.
    run = trained("gan", steps=50, validate_every=1, patience=2)
    assert len(log_of(run)) == 6
    scripted([0.1, 0.1, 5, 4])
    assert_same_weights(
        run, trained("gan", "best", steps=50, validate_every=1, patience=2, pause_at=4)
    )


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("recipe", ["fast", "gan"])
def test_odd_clips_never_reach_the_weights(recipe, precision, corpus, trained, tmp_path):
    data = shutil.copytree(corpus, tmp_path / "data")
    for index in range(6):
        audio.write(data / f"odd/silent{index}.wav", np.zeros(RATE, np.float32))
        audio.write(data / f"odd/short{index}.wav", np.full(index + 1, 0.1, np.float32))
    (data / "odd/broken.wav").write_text("not audio")
    run = trained(recipe, data=data, precision=precision, batch_size=6, steps=4, crop_frames=8)
    assert all(math.isfinite(line["loss"]) for line in log_of(run))
    assert all(tensor.isfinite().all() for tensor in weights(run).values())


def test_a_step_that_is_not_finite_is_skipped(trained, monkeypatch):
    run = trained("gan", pause_at=1)
    before = weights(run)
    monkeypatch.setitem(losses.ON_AUDIO, "waveform", lambda made, _: made.sum() * math.inf)
    trained("gan", pause_at=2)
    torch.testing.assert_close(weights(run), before, rtol=0, atol=0)
    assert log_of(run)[-1]["loss"] is None


def test_new_discriminators_warm_up_before_they_are_heeded(trained):
    plain = trained("gan", "plain", steps=40, discriminators=[], learning_rate=2e-3)
    tuned = trained(
        "gan", "tuned", init=str(plain), steps=8, warmup_steps=0, discriminator_warmup_steps=4
    )
    log = log_of(tuned)
    assert all("discriminator" in line for line in log)
    assert ["adversarial" in line for line in log] == [False] * 4 + [True] * 4
    assert log[-1]["validation"]["mel"] < 1.1 * log_of(plain)[-1]["validation"]["mel"]


def test_two_models_are_averaged_if_they_are_alike(trained):
    first = trained("fast", "first", steps=2)
    second = trained("fast", "second", init=str(first), steps=2, learning_rate=0.1)
    settings = {"init": str(second), "steps": 1, "learning_rate": 1e-12}
    mean = weights(trained("fast", "mean", averaged_with=str(first), **settings))
    ours, theirs = (weights(run)["generator.entry.weight"].float() for run in (first, second))
    assert (ours - theirs).abs().max() > 0.01
    assert mean["generator.entry.weight"].float() == pytest.approx((ours + theirs) / 2, abs=1e-3)
    with pytest.raises(InputError, match="cannot be averaged"):
        trained("fast", "unlike", averaged_with="fidelity", **settings)


def test_a_run_is_never_overwritten(trained, corpus, tmp_path):
    run = trained("fast")
    before = weights(run)
    with pytest.raises(InputError, match=r"learning_rate was 0\.0022 and is now 0\.1"):
        trained("fast", learning_rate=0.1)
    with pytest.raises(InputError, match="data was"):
        trained("fast", data=corpus / "voice0")
    with writing.exclusive(run), pytest.raises(InputError, match="Another command"):
        trained("fast")
    with pytest.raises(InputError, match="not empty"):
        trained("fast", "run/model")
    torch.testing.assert_close(weights(run), before)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("warmup_step=4", "Did you mean 'warmup_steps'"),
        ("losses.mell=4", "Did you mean 'losses.mel'"),
        ("loses.mel=4", "Did you mean 'losses.mel'"),
        ("channels=4", "Did you mean 'model.generator.channels'"),
        ("model.generator.chanels=4", "Did you mean 'model.generator.channels'"),
        ("batch_size=0", "batch_size: Input should be greater than 0"),
        ("steps", "key=value"),
    ],
)
def test_a_mistyped_setting_stops_before_any_work(assignment, message, corpus, tmp_path):
    assert message in fail(
        "train", "paper", "--data", corpus, "-o", tmp_path / "run", "--set", assignment
    )
    assert not (tmp_path / "run").exists()


def test_the_bundled_recipes_load_and_the_control_differs_in_one_thing():
    recipes = {name: load_recipe(name) for name in recipe_names()}
    assert recipes["paper-no-gan"] == recipes["paper"].model_copy(update={"discriminators": ()})


def test_validation_speakers_are_unseen_and_test_clips_unused(corpus, tmp_path):
    used, held = hold_out(read_clips(corpus), 2, seed=0)
    assert len(held) == 2
    assert {clip.speaker for clip in held}.isdisjoint(clip.speaker for clip in used)
    (tmp_path / "m.tsv").write_text("path\tsplit\na.wav\ttrain\nb.wav\tdev\nc.wav\ttest\n")
    used, held = hold_out(read_clips(tmp_path / "m.tsv"), 9, seed=0)
    assert [[clip.name for clip in clips] for clips in (used, held)] == [["a.wav"], ["b.wav"]]


def test_a_run_from_before_a_nested_setting_existed_resumes(trained, tmp_path):
    path = trained("fast", pause_at=3) / "run.json"
    stored = json.loads(path.read_text())
    del stored["losses"]["flow"], stored["degraded"]
    path.write_text(json.dumps(stored))
    assert len(log_of(trained("fast"))) == 6


def test_a_donor_brings_its_layers_and_weights_to_the_papers_recipe(trained, encoder_folder):
    donor = trained("gan", "donor", layers="0-3", fusion_slope=1, steps=1)
    theirs = Vocoder.load(donor).origin

    def origin(name, **settings):
        return Vocoder.load(trained("gan", name, init=str(donor), steps=1, **settings)).origin

    inherited = origin("same", layers_from_init=True)
    assert inherited.encoder == theirs.encoder
    assert inherited.weights == pytest.approx(theirs.weights, abs=0.01)
    assert origin("chosen").encoder.layers == (2, 3)
    assert origin("average", layers="0-3", **{"model.fusion": "average"}).weights == (0.25,) * 4
    assert load_recipe("paper").layers_from_init
    assert not load_recipe("paper", {"layers": "6"}).layers_from_init


def test_a_recipe_with_only_losses_on_audio_keeps_the_donors_postfilter(trained, corpus, tmp_path):
    donor = trained("fast", "donor", steps=1)
    fields = {"encoder": Vocoder.load(donor).config.encoder.name, "layers": "last:2", "steps": 2}
    fields |= {"init": str(donor), "losses": {"mel": 1}, "output_losses_from": 0.9}
    (tmp_path / "mine.yaml").write_text(json.dumps(fields | {"crop_frames": 16}))
    succeed("train", tmp_path / "mine.yaml", "--data", corpus, "-o", tmp_path / "run")
    assert all(line["mel"] > 0 for line in log_of(tmp_path / "run"))
    assert Vocoder.load(tmp_path / "run").config.generator == Vocoder.load(donor).config.generator


def test_a_shared_cache_never_serves_another_unmixers_output(
    tiny_recipes, corpus, trained, tmp_path
):
    donor = trained("fast", "donor", layers=0, steps=1, seed=1)
    command = "train", tiny_recipes["fast"], "--data", corpus, "--layers", 0
    succeed(*command, "-o", tmp_path / "first", "--cache", tmp_path / "shared")
    for name in ("shared", "own"):
        succeed(
            *command, "-o", tmp_path / f"{name}-run", "--cache", tmp_path / name, "--init", donor
        )
    assert_same_weights(tmp_path / "shared-run", tmp_path / "own-run")


def test_a_run_resumes_in_another_precision(trained):
    trained("fast", precision="bfloat16", pause_at=3)
    assert all(math.isfinite(x["loss"]) for x in log_of(trained("fast", precision="float16"))[3:6])


def test_validation_does_without_pesq(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "pesq", None)
    assert set(log_of(trained("fast", degraded=0))[-1]["validation"]) == {"mel", "stoi"}


def test_a_stage_adds_pitch_and_perturbs_features_without_moving_them(trained):
    donor = trained("fast", "donor", fusion_learning_rate=0.1)
    settings = {"init": str(donor), "model.generator.pitch": True, "cache_gigabytes": 0}
    settings |= {"perturbed": 1, "fusion_learning_rate": 0, "batch_size": 4, "degraded": 1}
    trained("fast", "paused", pause_at=2, **settings)
    run, plain = (
        trained("fast", **settings),
        trained("fast", "plain", **settings | {"perturbed": 0}),
    )
    assert_same_weights(run, trained("fast", "paused", workers=2, **settings))
    assert log_of(run)[0]["loss"] != log_of(plain)[0]["loss"]
    scores = log_of(run)[-1]["validation"]
    assert "stoi_with_pitch" in scores
    assert len({scores["mel"], scores["mel_with_pitch"], scores["mel_when_hard"]}) == 3
    assert Vocoder.load(run).origin == Vocoder.load(donor).origin


def test_the_rolling_buffer_goes_through_the_corpus_and_augments_it_anew(tiny_recipes, corpus):
    recipe = load_recipe(tiny_recipes["fast"], {"augmented": 1, "buffer_minutes": 0.05, "reuse": 3})
    encoded, read, every = [], [], pieces.select(read_clips(corpus), None, 0)

    def extractor(samples):
        encoded.append(samples.numpy().tobytes())
        return samples.view(1, -1, 320)

    def noted(piece, random):
        read.append(piece)
        return read_audio(recipe, piece, random, raw=False, tracked=False)

    crops = RollingCrops(
        SimpleNamespace(pieces=every, recipe=recipe, place=Place()), noted, extractor
    )
    for start in range(0, 340, 4):  # 109 s of crops, from 18 s of speech.
        batch = crops.read(range(start, start + 4))()
        pair = batch.audio, batch.states[0].flatten(1).float()
        torch.testing.assert_close(*map(torch.nn.functional.normalize, pair), atol=1e-3, rtol=0)
    assert set(read) == set(every)
    assert len(set(encoded)) == len(encoded) == pytest.approx(2 * len(every), abs=3)


def test_each_hard_condition_changes_the_speech_and_keeps_it_in_range(speech):
    for condition, _ in augment._HARD:
        made = condition(speech[: 2 * RATE], np.random.default_rng(1))
        assert made.dtype == np.float32
        assert 0.01 < made.std() / speech.std() < 30
        assert len(made) != 2 * RATE or relative_error(made, speech[: 2 * RATE]) > 0.03
