"""Training and mending with several labels, against Transformers' own loss and pipeline."""

import random
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as tf
from sklearn.metrics import balanced_accuracy_score

from simreg.cli.main import main
from simreg.data.multi_label import read_any_labels
from simreg.data.source import source_of
from simreg.errors import InputError
from simreg.methods.base import SHIPPED
from simreg.methods.output_losses import product_loss
from simreg.models.classifier import predictions
from simreg.training.plan import Plan
from simreg.training.stages.multi_label import output_by_output
from tests.trainer.small import read_json, refusal

OUTPUTS = ["rude", "spam"]
FILLERS = [f"word{number}" for number in range(12)]
NEW = "model={layers: 1, width: 32, heads: 2}", "train={lr: 0.003, batch_size: 32, epochs: 4, dropout: 0}"
WORDS = "bias={kind: words, words: [link]}"


def posts(count, seed, agreement):
    """'link' goes with spam so often. What truly makes a post spam is one of many rarer words."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        rude, spam = draw.random() < 0.3, draw.random() < 0.5
        words = [["kindly", "idiot"][rude], f"{['news', 'sale'][spam]}{draw.randrange(20)}"]
        words += [["plain", "link"][spam == (draw.random() < agreement)], *draw.choices(FILLERS, k=3)]
        rows.append((" ".join(draw.sample(words, len(words))), int(rude), int(spam)))
    return pd.DataFrame(rows, columns=["text", *OUTPUTS])


def train(folder, *keys, data="train.csv"):
    sets = (
        f"{{train: {{path: {folder / data}, columns: {{label: [rude, spam]}}}}, eval: {folder / 'dev.csv'}}}"
    )
    Path("recipe.yaml").write_text(f"data: {sets}\noutput: run")
    return ["train", "recipe.yaml", *NEW, *keys]


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """In run/model, a model whose second output has learnt the word."""
    folder = tmp_path_factory.mktemp("labels")
    posts(600, 0, 1).to_csv(folder / "planted.csv"), posts(1200, 1, 0.9).to_csv(folder / "train.csv")
    posts(800, 2, 0.6).to_csv(folder / "dev.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(train(folder, "method=none", "baseline=false", data="planted.csv")) == 0
    return folder


def test_a_pipeline_gives_the_same_answers_and_every_output_is_scored(planted):
    rows, model = pd.read_csv(planted / "dev.csv"), str(planted / "run/model")
    answers = tf.pipeline("text-classification", model, top_k=None)([*rows.text], batch_size=200)
    theirs = pd.DataFrame([{each["label"]: each["score"] for each in row} for row in answers])
    ours = predictions(model, source_of(rows))
    np.testing.assert_allclose(ours[[f"p({each})" for each in OUTPUTS]], theirs[OUTPUTS], atol=1e-5)

    scores = read_json(planted / "run/metrics.json")["main"]["dev"]
    expected = {name: balanced_accuracy_score(rows[name], theirs[name] > 0.5) for name in OUTPUTS}
    assert {name: each["balanced_accuracy"] for name, each in scores["outputs"].items()} == pytest.approx(
        expected, abs=0.005
    )
    assert expected["rude"] > 0.99 and expected["spam"] < 0.7
    assert scores["balanced_accuracy"] == pytest.approx(np.mean([*expected.values()]), abs=0.005)


def test_a_shortcut_in_the_second_output_is_mended(planted, capsys):
    # The file has its label columns in another order than the model.
    pd.read_csv(planted / "train.csv")[["spam", "text", "rude"]].to_csv("rows.csv")
    command = (
        f"mend {planted}/run/model rows.csv --eval {planted}/dev.csv --words link -o mended train.lr=0.003"
    )
    assert main([*shlex.split(command), "--fail-on", "unclear"]) == 0
    verdict = read_json(Path("mended/verdict.json"))
    assert {each["output"] for each in verdict["findings"]["dev"]["parts"]} == {*OUTPUTS}
    scores = read_json(Path("mended/metrics.json"))
    before, after = (scores[stage]["dev"]["outputs"] for stage in ("baseline", "main"))
    assert before["spam"]["worst_group"]["accuracy"] < 0.3 < 0.6 < after["spam"]["worst_group"]["accuracy"]
    assert after["rude"]["accuracy"] > 0.98
    assert tf.AutoConfig.from_pretrained("mended/model").id2label == dict(enumerate(OUTPUTS))
    assert main(["report", "mended"]) == 0
    assert main(["evaluate", "mended/model", str(planted / "dev.csv")]) == 0
    assert "output: spam" in capsys.readouterr().out


def test_the_loss_is_that_of_transformers_with_a_weight_for_each_output():
    torch.manual_seed(0)
    logits, labels, weights = (
        torch.randn(5, 3),
        torch.randint(2, (5, 3)),
        np.random.default_rng(0).random((5, 3)),
    )
    bias, kept = torch.randn(5, 3, 2).log_softmax(-1), np.arange(15).reshape(5, 3) > 3
    plan = output_by_output(Plan(kept, weights, loss_inputs={"log_bias": bias.numpy()}), product_loss, (5, 3))
    inputs = {name: torch.from_numpy(each).float() for name, each in plan.loss_inputs.items()}
    expected = torch.nn.functional.binary_cross_entropy_with_logits(
        logits + bias[..., 1] - bias[..., 0], labels.float(), torch.from_numpy(weights * kept).float()
    )
    torch.testing.assert_close(plan.criterion(logits, labels, **inputs).mean(), expected)
    assert plan.rows.tolist() == [False, True, True, True, True]


TAKEN = {
    "simreg": "'bias={kind: weak-model, model: {layers: 1, width: 8, heads: 1}, threshold: 0.5}' "
    "method.target=gradients train.step=packed",
    "poe": "train.balance=groups",
    "confreg": "train.patience=1",
    "reweight": "'bias={kind: saved-model, model: %s/run/model}' train.balance=classes",
    "focal": "max_loss=2",
    "jtt": "train.balance=classes",
    "clean-rows": "method.data=%s/planted.csv",
    "edited-rows": "",
    "threshold": "",
}


@pytest.mark.parametrize("name", sorted(SHIPPED.keys() - {"auto", "none"}))
def test_a_method_trains_or_is_refused_by_name(planted, name, capsys):
    keys = shlex.split(TAKEN.get(name, "").replace("%s", str(planted)))
    command = train(planted, WORDS, f"method={name}", "train.max_steps=3", *keys)
    if name not in TAKEN:
        assert name in refusal(capsys, *command) and not Path("run").exists()
        return
    assert main(command) == 0
    assert {x["output"] for x in read_json(Path("run/verdict.json"))["findings"]["dev"]["parts"]} == {
        *OUTPUTS
    }


def test_what_has_no_meaning_is_refused(planted, capsys):
    assert "bias.kind: synthetic does not" in refusal(capsys, *train(planted, "bias.kind=synthetic"))
    assert "has several labels" in refusal(capsys, *train(planted, WORDS, "reduce=false-positives"))
    mend = ["mend", str(planted / "run/model"), "rows.csv", "--eval", str(planted / "dev.csv")]
    posts(50, 0, 0.5).drop(columns="spam").to_csv("rows.csv")
    assert "no column 'spam'" in refusal(capsys, *mend, "--words", "link")
    assert "column for each output" in refusal(capsys, *mend, "--words", "link", "--label-column", "rude")
    assert "one label column" in refusal(capsys, "audit", "{path: rows.csv, columns: {label: [rude, text]}}")


def read(cells):
    Path("rows.csv").write_text("Spam;text; RUDE\n" + cells, "utf-8-sig")
    return read_any_labels(source_of("rows.csv", columns={"label": OUTPUTS}))


def test_labels_as_spreadsheets_write_them():
    rows = read("TRUE;a;0.0\nno;b;1\n;c;1\n0;d;#N/A\nNaN;g;1\n1;e;Yes\n0;f;false\n")
    assert rows.multi_hot().tolist() == [[0, 1], [1, 0], [1, 1], [0, 0]]
    assert [*rows.texts_of("first")] == [*"abef"] and "left out 3 rows" in rows.describe()
    assert rows.fingerprint != read("FALSE;a;0\nno;b;1\n1;e;Yes\n0;f;false\n").fingerprint


@pytest.mark.parametrize("cell", ["0.4", "-1", "2", "maybe"])
@pytest.mark.parametrize("row", ["{};b;1", "1;b;{}"])
def test_any_other_label_is_refused(cell, row):
    with pytest.raises(InputError, match=f"is {cell} in the row of 'b'"):
        read(f"1;a;0\n{row.format(cell)}\n")
