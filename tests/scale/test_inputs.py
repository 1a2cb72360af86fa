"""Data is tokenized once and scored once, and a model or recipe brings no code unless asked."""

import contextlib
import importlib
import json
import os

import numpy as np
import pytest
import torch

from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.overlap_network import FeatureFeed
from simreg.models.pretrained import Checkpoint
from simreg.models.spec import predict_logits
from simreg.models.transformer import TransformerSpec
from simreg.runs.recipes.load import load_recipe
from simreg.support.ranks import world
from simreg.support.settings import NewModel
from simreg.training.stages.task import Data, Task
from tests.scale.one_stage import ragged_examples
from tests.scale.processes import results_of


def examples():
    texts, labels = ragged_examples(10)
    return Examples.from_columns("ragged", texts, None, labels)


class Echo(torch.nn.Module):
    rows_seen = 0

    def forward(self, features):
        self.rows_seen += len(features)
        return features


def score_on_this_rank(features):
    world.join()
    model = Echo()
    return predict_logits(model, FeatureFeed(features), 2, "echo", token_budget=4), model.rows_seen


@pytest.mark.parametrize(("rows", "shares"), [(11, [7, 4]), (1, [1, 0])])
def test_ranks_share_the_scoring(rows, shares):
    features = np.random.default_rng(0).random((rows, 2), dtype=np.float32)
    results = results_of(score_on_this_rank, features, ranks=2)
    assert [seen for _, seen in results] == shares
    assert all(np.array_equal(logits, features) for logits, _ in results)


def test_models_that_read_alike_share_their_tokens():
    task = Task.open(Data(train := examples(), {}), NewModel(), None, allow_code=False)
    assert task.spec(NewModel(layers=1)).collator(train) is task.model.collator(train)
    shorter = Task(task.data, task.model, max_length=8).spec(NewModel())
    assert shorter.collator(train).lengths.max() == 8 < task.model.collator(train).lengths.max()


@pytest.fixture
def saved(tmp_path):
    spec = TransformerSpec.open(NewModel(layers=1, width=8), examples())
    model = spec.build(None)
    spec.save(model, model.state_dict(), tmp_path)
    return model


def test_pickled_weights_need_asking(saved, tmp_path):
    (tmp_path / "model.safetensors").unlink()
    torch.save(saved.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="--allow-code"):
        TransformerSpec.open(str(tmp_path), examples()).build(None)
    loaded = TransformerSpec.open(str(tmp_path), examples(), allow_code=True).build(None)
    assert torch.equal(loaded.classifier.weight, saved.classifier.weight)


@pytest.mark.parametrize("allow_code", [False, True])
def test_the_hub_is_not_asked_to_convert_pickled_weights(saved, tmp_path, monkeypatch, allow_code):
    (tmp_path / "model.safetensors").unlink()
    torch.save(saved.state_dict(), tmp_path / "pytorch_model.bin")
    asked, loading = [], importlib.import_module("transformers.modeling_utils")
    stand_ins = {
        "cached_file": lambda _, name, **__: str(tmp_path / name) if (tmp_path / name).exists() else None,
        "has_file": lambda _, name, **__: (tmp_path / name).exists(),
        "is_offline_mode": lambda: False,
        "auto_conversion": lambda *_, **__: asked.append(True) or (None, "main", False),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(loading, name, stand_in)
    monkeypatch.setattr(loading, "find_adapter_config_file", lambda *_, **__: None, raising=False)
    monkeypatch.setattr("transformers.integrations.peft.find_adapter_config_file", lambda *_, **__: None)
    monkeypatch.setattr("simreg.models.hub._file_on_hub", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with contextlib.nullcontext() if allow_code else pytest.raises(InputError, match="--allow-code"):
        Checkpoint("someone/pickled", allow_code).load(saved.config, needs_head=True)
    assert not asked and "DISABLE_SAFETENSORS_CONVERSION" not in os.environ


def test_a_models_own_code_is_not_run(saved, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="--allow-code"):
        TransformerSpec.open(str(tmp_path), examples())
    assert not (tmp_path / "ran").exists()


def test_a_recipe_is_data(tmp_path):
    (tmp_path / "recipe.yaml").write_text(f"model: !!python/object/apply:os.mkdir [{tmp_path / 'ran'}]")
    with pytest.raises(InputError, match="python/object"):
        load_recipe(tmp_path / "recipe.yaml")
    assert not (tmp_path / "ran").exists()
