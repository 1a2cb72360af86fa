"""`simreg evaluate` with groups, and against another model."""

import json

import pandas as pd
import pytest
import transformers as tf

from simreg.cli.main import main
from tests.mend.posts import probabilities
from tests.trainer.small import read_json, refusal


def evaluated(capsys, *arguments, status=0):
    capsys.readouterr()
    assert main(["evaluate", *arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_it_gives_the_run_s_own_verdict(capsys):
    assert (
        main(
            [
                "train",
                "posts.yaml",
                "method=poe",
                "train.max_steps=100",
                "train.balance=none",
                "--reuse",
                "own",
            ]
        )
        == 0
    )
    own = read_json("run/verdict.json")
    for groups in (["--words", "tabby"], ["--column", "site"], ["--group-column", "site"]):
        found = evaluated(
            capsys, "run/model", "dev.csv", "--against", "run/baseline", *groups, "--max-loss", "50"
        )
        assert [found[key] for key in ("outcome", "gain", "interval", "cost")] == [
            own[key] for key in ("outcome", "gain", "interval", "cost")
        ]
    reverse = ["run/baseline", "dev.csv", "--against", "run/model", "--words", "tabby"]
    assert evaluated(capsys, *reverse, "--fail-on", "hurt", status=1)["outcome"] == "hurt"
    assert main(["evaluate", *reverse, "--fail-on", "collapsed"]) == 0
    assert "worst group" in capsys.readouterr().out


def test_one_model_s_worst_group(capsys):
    rows = pd.read_csv("dev.csv")
    right = (probabilities("own/model", rows.text)[:, 1] > 0.5) == (rows.label == "rude")
    found = evaluated(capsys, "own/model", "dev.csv", "--words", "tabby")["worst_group"]
    assert found["accuracy"] == pytest.approx(right.groupby([rows.label, rows.site]).mean().min())
    assert "--against" in refusal(capsys, "evaluate", "own/model", "dev.csv", "--fail-on", "hurt")
    assert "no row" in refusal(capsys, "evaluate", "own/model", "dev.csv", "--words", "zebra")


def test_the_order_of_a_model_s_classes_makes_no_difference(capsys):
    model = tf.AutoModelForSequenceClassification.from_pretrained(
        "own/model", id2label={0: "rude", 1: "civil"}, label2id={"rude": 0, "civil": 1}
    )
    for parameter in model.classifier.parameters():
        parameter.data = parameter.data.flip(0)
    model.save_pretrained("flipped")
    tf.AutoTokenizer.from_pretrained("own/model").save_pretrained("flipped")
    found = evaluated(capsys, "flipped", "dev.csv", "--against", "own/model")
    assert (found["outcome"], found["gain"], found["cost"]) == ("unclear", 0, 0)
