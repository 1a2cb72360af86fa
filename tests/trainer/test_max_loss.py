"""`max_loss` and `subtract`, against plain Transformers models put together by hand."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from simreg.cli.main import main
from simreg.training.stages import runner as stages
from simreg.verdict.choice import choosing_rows
from tests.trainer.small import read_json, refusal, unseen_fact_checks, write_csv, write_small_recipe

# Long enough for the baseline to learn the shortcut, which the methods then give up at a cost.
TRAIN = ["train", "small.yaml", "train.max_steps=40", "train.lr=1e-2"]
DEV = [*{(row["evidence"], row["claim"]): row for row in unseen_fact_checks(400)}.values()][:300]
GOLD = np.array([int(row["label"] == "SUPPORTS") for row in DEV])
CHOOSING = choosing_rows(GOLD)


@pytest.fixture(scope="module")
def repaired(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repaired")
    write_small_recipe(folder)
    write_csv(folder / "dev.csv", DEV)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main([*TRAIN, "method=reweight", "output=whole"]) == 0
    return folder


@pytest.fixture(autouse=True)
def trained(repaired, tmp_path, monkeypatch):
    """Works in a copy of that folder, and lists the stages that are trained there."""
    shutil.copytree(repaired, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names, fit = [], stages.fit
    monkeypatch.setattr(
        stages, "fit", lambda model, job, keep: names.append(job.name) or fit(model, job, keep)
    )
    return names


@torch.no_grad()
def log_probabilities(folder, fields=("evidence", "claim")):
    texts = ([row[field] for row in DEV] for field in fields)
    inputs = AutoTokenizer.from_pretrained(folder)(*texts, padding=True, return_tensors="pt")
    return AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits.log_softmax(1)


def accuracy(scores, rows=slice(None)):
    return np.mean((scores.argmax(1).numpy() == GOLD)[rows])


def predicted(model):
    assert main(["predict", model, "dev.csv", "-o", "out.csv", "--overwrite"]) == 0
    with open("out.csv", encoding="utf-8-sig") as file:
        return np.array([float(row["p(SUPPORTS)"]) for row in csv.DictReader(file)])


def test_a_repair_that_only_does_harm_leaves_the_baseline_and_fails_on_request():
    ruin = ["method={name: forgettables, train: {lr: 0.3}}", "max_loss=1.5", "--reuse", "whole"]
    assert main([*TRAIN, *ruin, "--fail-on", "hurt"]) == 1 and main([*TRAIN, *ruin]) == 0
    verdict = read_json("run/verdict.json")
    assert (verdict["outcome"], verdict["share"], verdict["accepted"]) == ("hurt", 0, False)
    torch.testing.assert_close(
        *(load_file(f"run/{each}/model.safetensors") for each in ("model", "baseline"))
    )


@pytest.mark.parametrize("method", ["reweight", "subtract"])
def test_both_models_are_judged_at_the_false_positive_rate_and_the_saved_one_decides_there(method):
    keys = [f"method={method}", "false_positive_rate=0.2", "positive=supports", "--reuse", "whole"]
    assert main([*TRAIN, *keys]) == 0
    flagged, changes = (
        predicted("run/main") > 0.5,
        read_json("run/verdict.json")["findings"]["dev"]["changes"],
    )
    assert 0.12 < flagged[CHOOSING & (GOLD == 0)].mean() <= 0.2
    lead = log_probabilities("run/baseline").diff(dim=1)[:, 0].numpy()
    plain = lead > np.quantile(lead[CHOOSING & (GOLD == 0)], 0.81)
    for name, label in (("false_positive_rate", 0), ("recall", 1)):
        rows, change = ~CHOOSING & (label == GOLD), changes[name]
        assert change["before"] + change["points"] == pytest.approx(100 * flagged[rows].mean())
        assert change["before"] == pytest.approx(100 * plain[rows].mean(), abs=4)


@pytest.mark.parametrize("method", ["simreg", "confreg", "jtt", "subtract"])
def test_every_method_keeps_to_the_limit(method):
    assert main([*TRAIN, f"method={method}", "max_loss=0", "--reuse", "whole"]) == 0
    kept = "run/main" if read_json("run/verdict.json")["share"] else "run/model"
    right = np.mean(((predicted(kept) > 0.5) == GOLD)[CHOOSING])
    assert right >= accuracy(log_probabilities("run/baseline"), CHOOSING)


def test_subtract_trains_nothing_and_its_folder_stands_alone(trained, capsys):
    assert main([*TRAIN, "method={name: subtract, strength: 0.7}", "--reuse", "whole"]) == 0
    assert trained == []
    wanted = log_probabilities("whole/baseline") - 0.7 * log_probabilities("whole/bias", ["claim"])
    assert read_json("run/metrics.json")["main"]["dev"]["accuracy"] == pytest.approx(accuracy(wanted))
    assert main(["report", "run"]) == main(["recover", "run"]) == 0

    shutil.move("run/main", "moved")
    shutil.rmtree("run")
    assert predicted("moved") == pytest.approx(wanted.softmax(1)[:, 1].numpy(), abs=1e-4)
    capsys.readouterr()
    assert main(["evaluate", "moved", "dev.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == pytest.approx(accuracy(wanted))
    assert "holds two models" in refusal(capsys, "heatmap", "moved", "whole/model", "dev.csv")


def test_subtract_keeps_the_word_vectors_of_an_overlap_model():
    assert main([*TRAIN, "method=subtract", "bias={kind: lexical-overlap}", "--reuse", "whole"]) == 0
    (stored,) = Path("run/main/simreg").glob("logits-*.npy")
    wanted = torch.from_numpy(np.load(stored)).softmax(1)[:, 1].numpy()
    assert predicted("run/main") == pytest.approx(wanted, abs=1e-4)
    assert abs(wanted - predicted("run/baseline")).max() > 0.01


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["max_loss=1", "baseline=false"], "counted from the baseline"),
        (["max_loss=-1"], "max_loss"),
        (["false_positive_rate=0.001", "positive=supports"], "1,000 rows"),
        (["reduce=false-positives"], "positive=NAME"),
        (["method=none", "--fail-on", "hurt"], "plain training"),
        (["false_positive_rate=0.2", "positive=suports"], "SUPPORTS"),
        (["method=auto", "baseline=false"], "baseline"),
        (["method={name: auto, candidates: [poe, {name: simreg, layers: [9]}]}"], "method.layers"),
        (["method.combine=subtract"], "no loss to combine"),
        (["method=subtract", "bias={kind: probabilities, path: own.csv}"], "Use poe"),
    ],
)
def test_refusals_come_before_any_training(capsys, overrides, words):
    write_csv("own.csv", [{"REFUTES": 0.9, "SUPPORTS": 0.1}] * 96)
    assert words in refusal(capsys, *TRAIN, *overrides)
    assert not Path("run").exists()


def test_without_a_bias_model_no_other_set_decides_the_verdict():
    write_csv("hard.csv", [row for row in DEV if ("not" in row["claim"]) != (row["label"] == "REFUTES")])
    keys = ["bias=null", "method=jtt", "data.eval={dev: dev.csv, test: hard.csv}", "--reuse", "whole"]
    assert main([*TRAIN, *keys]) == 0
    assert read_json("run/verdict.json")["findings"]["dev"]["hard_rows"] == "dev"
