"""Scores during training, early stopping, and a bias model that does not recite."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.special import log_softmax

from simreg.cli.main import main
from simreg.data.reader import read_examples
from simreg.data.source import source_of
from simreg.models.classifier import Classifier
from simreg.training.stopping import Score, Stopping
from tests.scale.runs import Run
from tests.trainer.small import log_of, read_json, refusal, write_csv

RECIPE = """
model: {layers: 1, width: 32, heads: 2}
data: {train: train.csv, eval: dev.csv}
method: none
baseline: false
train: {lr: 0.003, batch_size: 50, epochs: 30, dropout: 0, warmup: 0}
output: run
"""


def noisy(count, seed):
    """One word tells the label three times in four, and the others tell each text from the rest."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        label = draw.random() < 0.5
        words = [
            ["bad", "good"][label == (draw.random() < 0.75)],
            *(f"w{draw.randrange(1500)}" for _ in range(8)),
        ]
        rows.append({"text": " ".join(words), "label": int(label)})
    return rows


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("train.csv", noisy(600, 0)), write_csv("dev.csv", noisy(400, 1))
    Path("recipe.yaml").write_text(RECIPE)


def right_and_losses(model, file):
    rows = read_examples(source_of(file))
    logits, gold = Classifier.open(model, rows).outputs(rows), np.array(rows.column("label"), int)
    return logits.argmax(1) == gold, -log_softmax(logits, 1)[np.arange(len(gold)), gold]


def test_it_keeps_the_best_weights_and_the_rows_that_chose_them_do_not_score_them():
    assert main(["train", "recipe.yaml", "train.patience=6", "train.eval_steps=5"]) == 0
    log, scores = log_of("run/main"), read_json("run/metrics.json")["main"]["dev"]
    watched = [each for each in log if "validation_score" in each]
    assert [each["step"] for each in watched] == [*range(5, len(log) + 1, 5)] and len(log) < 150
    best = max(each["validation_score"] for each in watched)
    assert best > watched[-1]["validation_score"] and scores["count"] == 200
    # The two halves make up the whole.
    assert (best + scores["accuracy"]) / 2 == pytest.approx(
        right_and_losses("run/model", "dev.csv")[0].mean()
    )
    assert "on rows not trained on" in Path("run/report.html").read_text()


def test_scoring_alone_changes_no_weight_and_the_verdict_leaves_those_rows_out():
    keys = ["train", "recipe.yaml", "train.max_steps=6", "train.dropout=0.1", "baseline=true", "method=jtt"]
    assert main([*keys, "train.eval_steps=4"]) == main([*keys, "output=plain"]) == 0
    assert [each["step"] for each in log_of("run/baseline") if "validation_loss" in each] == [4, 6]
    weights = (load_file(f"{each}/main/model.safetensors") for each in ("run", "plain"))
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)
    judged = (
        read_json(f"{each}/verdict.json")["findings"]["dev"]["cost"]["rows"] for each in ("run", "plain")
    )
    assert [*judged] == [200, 400]


@pytest.mark.parametrize(("ranks", "zero"), [(1, "zero0"), (2, "zero2")])
def test_a_resumed_run_stops_at_the_same_step(tmp_path, ranks, zero):
    keys = "train.epochs=12", "train.eval_steps=1", "train.patience=4", f"deepspeed={zero}", "train.lr=0.1"
    run = Run(tmp_path / "resumed", *keys, ranks=ranks)
    whole = run.finish_and_rewind(4)
    assert "going on from step 2" in run.finish() and run.results() == whole
    assert len(run.log("bias")) < 48 and len(run.log()) < 48


def test_a_falling_loss_is_a_gain_while_the_score_stands():
    stopping, stalled = Stopping(2), []
    for place, score in enumerate([(0.5, 0.7), (0.4, 0.6), (0.4, 0.5), (0.4, 0.6), (0.4, 0.6)]):
        stopping.note(Score(*score), lambda place=place: {"place": place})
        stalled.append(stopping.has_stalled)
    assert stalled == [False] * 4 + [True] and stopping.best == {"place": 0}


def test_a_bias_model_stops_before_it_recites(capsys):
    keys = ["train", "recipe.yaml", "bias={kind: weak-model, model: {layers: 1, width: 32, heads: 2}}"]
    keys += ["method=reweight", "train.max_steps=1", "bias.train.max_steps=200"]
    assert main(keys) == main([*keys, "bias.train.patience=null", "output=whole"]) == 0
    stopped, whole = (right_and_losses(f"{each}/bias", "train.csv")[0].mean() for each in ("run", "whole"))
    assert 0.7 < stopped < 0.88 and whole > 0.97
    # It has taken none of the development rows.
    assert read_json("run/metrics.json")["main"]["dev"]["count"] == 400
    assert "holds another run" in refusal(capsys, *keys, "bias.train.patience=null")
    assert main([*keys, "train.eval_steps=1", "output=often"]) == 0
    assert len(log_of("often/bias")) == len(log_of("run/bias"))
