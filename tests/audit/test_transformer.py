"""The audit's Transformer option, on the real trainer."""

from types import SimpleNamespace

import numpy as np
from transformers import BertModel

from simreg import find_shortcuts
from simreg.diagnosis.audit.partial_input import with_transformers
from simreg.diagnosis.audit.results import PRETRAINED, RANDOM
from simreg.models.tokenizer import new_config, new_tokenizer
from simreg.support.settings import NewModel
from simreg.training.stages.runner import Runner
from tests.audit.planted import as_examples, as_file, planted


def save_new_model(columns, folder):
    tokenizer = new_tokenizer(as_examples(columns))
    tokenizer.save_pretrained(folder)
    BertModel(new_config(NewModel(layers=1, width=32), len(tokenizer))).save_pretrained(folder)


def test_a_new_model_finds_the_planted_shortcut_in_its_field_alone(tmp_path, run, capsys):
    columns = planted("claim", rows=1000)
    save_new_model(columns, tmp_path / "model")
    path = as_file(tmp_path / "d.jsonl", columns)
    capsys.readouterr()

    def models(field, weights):
        flags = ["--transformer", weights, "--model", tmp_path / "model", "--lr", "5e-3", "--field", field]
        return run("audit", path, *flags, "--json")[0]["models"]

    both = models("claim", "both")
    random, pretrained = both["transformer-random"], both["transformer-pretrained"]
    assert min(random["accuracy"], pretrained["accuracy"]) > 0.7
    # Both are scored on the same held-out fifth.
    assert (random["count"], random["majority"]) == (pretrained["count"], pretrained["majority"])
    assert 150 < random["count"] < 250
    assert models("evidence", "random")["transformer-random"]["accuracy"] < 0.6


def test_the_transformers_share_held_out_rows(tmp_path, monkeypatch):
    columns, calls = planted("claim", rows=100), []
    save_new_model(columns, tmp_path / "model")

    def train(runner, stage, context):
        def logits(examples, test_rows):
            calls.append((np.flatnonzero(stage.plan.rows), test_rows))
            gold = runner.task.gold[test_rows]
            is_right = np.arange(len(gold)) < (18 if stage.model.source else 12)
            return np.eye(len(runner.task.labels))[np.where(is_right, gold, gold - 1)]

        return SimpleNamespace(logits=logits)

    monkeypatch.setattr(Runner, "run", train)
    audit = find_shortcuts(as_file(tmp_path / "d.jsonl", columns), phrases_only=True)
    models = with_transformers(audit, "both", str(tmp_path / "model"), None, 1000, 0).models
    assert [models[name].held_out.accuracy for name in (PRETRAINED, RANDOM)] == [0.9, 0.6]
    assert np.array_equal(calls[0][1], calls[1][1]) and len(calls[0][1]) == 20
    assert sorted(np.concatenate(calls[0])) == list(range(100))
