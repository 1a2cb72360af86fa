"""A spec's identity follows what decides its training, and nothing else."""

import json
import shutil

import pytest
import torch
import transformers as tf

from simreg.errors import InputError
from simreg.training.stages.task import Data, Task
from tests.models.folders import PAIRS, edit_json, rewrite_weights, save_encoder


def identity(folder, max_length=None):
    return json.dumps(Task.open(Data(PAIRS, {}), str(folder), max_length, True).model.identity())


def test_place_format_and_library_version_do_not_count(tmp_path):
    model = save_encoder(tmp_path / "first", tf.AutoModel)
    pickled, sharded = (shutil.copytree(tmp_path / "first", tmp_path / name) for name in ("bin", "shards"))
    for folder in (pickled, sharded):
        (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), pickled / "pytorch_model.bin")
    model.save_pretrained(sharded, max_shard_size="8KB")
    edit_json(sharded / "config.json", transformers_version="4.0.0", _name_or_path="elsewhere")
    assert identity(tmp_path / "first") == identity(pickled) == identity(sharded)


def test_weights_settings_and_tokenization_count(tmp_path):
    save_encoder(tmp_path)
    seen = [identity(tmp_path), identity(tmp_path, max_length=9)]
    rewrite_weights(tmp_path, lambda weights: weights | {"classifier.bias": torch.ones(2)})
    seen.append(identity(tmp_path))
    edit_json(tmp_path / "config.json", hidden_act="relu")
    seen.append(identity(tmp_path))
    edit_json(tmp_path / "tokenizer_config.json", truncation_side="left")
    seen.append(identity(tmp_path))
    assert len(set(seen)) == len(seen)


def test_a_source_is_read_once_and_draws_nothing(tmp_path, monkeypatch):
    save_encoder(tmp_path, tf.AutoModel)
    state = torch.get_rng_state()
    first = identity(tmp_path)
    assert torch.get_rng_state().equal(state)
    monkeypatch.setattr(tf.AutoModelForSequenceClassification, "from_pretrained", None)
    assert identity(tmp_path) == first


def test_damaged_weights_are_refused(tmp_path):
    save_encoder(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="Cannot load the model"):
        identity(tmp_path)
