import json
import shutil

import pytest
import torch
import transformers
from support import relative_error, tiny_encoder

from wavlm2audio import InputError
from wavlm2audio.storage.encoders import EncoderSource, describe, load_matching


def assert_same_states(ours, theirs, samples, *, normalise):
    inputs = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalise)(
        samples, sampling_rate=16_000, return_tensors="pt"
    ).input_values
    with torch.no_grad():
        wanted = theirs(inputs, output_hidden_states=True).hidden_states
    found = ours(torch.tensor(samples)[None], aligned=False)
    assert len(found) == len(wanted)
    for state, other in zip(found, wanted, strict=True):
        assert relative_error(state, other) < 1e-4


def test_real_weights_agree_with_transformers(speech):
    name = "facebook/wav2vec2-base-960h"
    theirs = transformers.Wav2Vec2Model.from_pretrained(name)
    assert_same_states(EncoderSource.open(name).load(range(13)), theirs, speech, normalise=True)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("family", ["wavlm", "wav2vec2", "hubert"])
def test_each_family_agrees_with_transformers(family, large, speech, tmp_path):
    theirs = tiny_encoder(family, large=large)
    theirs.save_pretrained(tmp_path)
    ours = EncoderSource.open(str(tmp_path)).load(range(4))
    # The longest passes WavLM's furthest bucket, at 800 frames.
    for length in (400, 719, 16_080, 16_121, 290_000):
        samples = torch.tensor(speech).repeat(6)[8000 : 8000 + length].numpy()
        assert_same_states(ours, theirs, samples, normalise=large)


def test_old_pickled_weights_load(speech, tmp_path):
    theirs = tiny_encoder("hubert", feat_proj_layer_norm=False)
    theirs.config.save_pretrained(tmp_path)
    old = {
        "parametrizations.weight.original0": "weight_g",
        "parametrizations.weight.original1": "weight_v",
    }
    state = theirs.state_dict()
    for new, name in old.items():
        state = {key.replace(new, name): tensor for key, tensor in state.items()}
    torch.save(
        {f"hubert.{key}": tensor for key, tensor in state.items()}, tmp_path / "pytorch_model.bin"
    )
    assert_same_states(
        EncoderSource.open(str(tmp_path)).load(range(4)), theirs, speech, normalise=False
    )


def test_weights_that_hold_code_are_not_run(encoder_folder, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    (tmp_path / "config.json").write_text((encoder_folder / "config.json").read_text())
    torch.save({"weight": Payload()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="holds code"):
        EncoderSource.open(str(tmp_path)).load([0])
    assert not (tmp_path / "ran").exists()


def test_it_stops_at_the_last_layer_needed(encoder_folder):
    assert len(EncoderSource.open(str(encoder_folder)).load([0, 1]).layers) == 1


def test_training_mode_changes_nothing(encoder_folder, speech):
    encoder = EncoderSource.open(str(encoder_folder)).load([3])
    batch = torch.tensor(speech)[None]
    before = encoder(batch)
    assert torch.equal(torch.nn.Sequential(encoder).train()(batch), before)
    assert not any(weight.requires_grad for weight in encoder.parameters())


def test_a_model_that_is_not_for_speech_is_named(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(InputError, match="is not a speech encoder"):
        EncoderSource.open(str(tmp_path)).load([1])


def test_a_copy_with_no_preprocessor_file_is_fed_as_the_model_was(encoder_folder, speech, tmp_path):
    shutil.copytree(encoder_folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": true}')
    original, quiet = EncoderSource.open(str(tmp_path)).load([1]), torch.tensor(speech / 99)[None]
    assert torch.equal(
        load_matching(describe(original, ""), str(encoder_folder))(quiet), original(quiet)
    )
    assert (
        relative_error(EncoderSource.open(str(encoder_folder)).load([1])(quiet), original(quiet))
        > 0.01
    )


def test_a_copy_must_have_the_same_weights(encoder_folder, tmp_path):
    wanted = describe(EncoderSource.open(str(encoder_folder)).load([1]), "somebody/encoder")
    assert load_matching(wanted, str(encoder_folder)).wanted == (1,)
    tiny_encoder("wavlm", seed=1).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="does not have the weights of somebody/encoder"):
        load_matching(wanted, str(tmp_path))
