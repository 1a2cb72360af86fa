"""`simreg evaluate` with groups, and against another model."""

import errno
import json
from pathlib import Path
from unittest.mock import Mock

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
    for groups in (["--words", "tabby"], ["--column", "site"]):
        found = evaluated(
            capsys, "run/main", "dev.csv", "--against", "run/baseline", *groups, "--max-loss", "50"
        )
        assert [found[key] for key in ("outcome", "gain", "interval", "cost")] == [
            own[key] for key in ("outcome", "gain", "interval", "cost")
        ]
    reverse = ["run/baseline", "dev.csv", "--against", "run/main", "--words", "tabby"]
    assert evaluated(capsys, *reverse, "--fail-on", "hurt", status=1)["outcome"] == "hurt"
    assert main(["evaluate", *reverse, "--fail-on", "collapsed"]) == 0
    assert "Each true class" in capsys.readouterr().out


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


def pushed(name, offset):
    model = tf.AutoModelForSequenceClassification.from_pretrained("own/model")
    model.classifier.bias.data[1] += offset
    model.save_pretrained(name)
    tf.AutoTokenizer.from_pretrained("own/model").save_pretrained(name)


def test_unlabelled_texts_bound_the_cost_and_the_rows_that_it_asks_for_settle_it(capsys):
    pushed("new", 1.5)
    rows = pd.read_csv("dev.csv")
    rows["text"] += [f" {number}" for number in range(len(rows))]
    rows.to_csv("dev.csv", index=False), rows[["site", "text"]].to_csv("texts.csv", index=False)
    before, after = (probabilities(each, rows.text)[:, 1] > 0.5 for each in ("own/model", "new"))
    command = ["new", "texts.csv", "--against", "own/model", "--to-label", "ask.csv", "--max-loss", "0.1"]
    bare = evaluated(capsys, *command, "--fail-on", "hurt", status=2)
    assert bare["outcome"] == "unclear" and bare["cost"] == pytest.approx(
        100 * (before != after).mean(), abs=1e-4
    )
    asked = pd.read_csv("ask.csv")
    assert [*asked] == ["simreg_id", "site", "text", "label"] and [*asked.text] == [
        *rows.text[before != after]
    ] != []
    asked.assign(label=[*rows.label[before != after]]).to_csv("ask.csv", index=False)
    filled = Path("ask.csv").read_bytes()
    settled, labelled = (
        evaluated(capsys, *command),
        evaluated(capsys, "new", "dev.csv", *command[2:4], *command[6:]),
    )
    assert (settled["cost"], settled["outcome"]) == (labelled["cost"], labelled["outcome"])
    assert Path("ask.csv").read_bytes() == filled


def test_the_gate_fails_a_fallen_class_and_does_not_pass_on_a_few_rows(capsys):
    pushed("new", 3.5)
    assert (
        main(["evaluate", "new", "dev.csv", "--against", "own/model", "--max-loss", "3", "--fail-on", "hurt"])
        == 1
    )
    assert "the 'civil' texts have clearly fallen" in capsys.readouterr().err
    pd.read_csv("dev.csv")[:50].to_csv("few.csv", index=False)
    same = ["evaluate", "own/model", "--against", "own/model", "--fail-on", "hurt"]
    assert "It takes about" in refusal(capsys, *same, "few.csv") and main([*same, "dev.csv"]) == 0


@pytest.mark.parametrize("names", [{"civil": "rude", "rude": "civil"}, {"civil": 1, "rude": 0}])
def test_labels_that_are_the_other_way_round_are_refused(capsys, names):
    for file in ("train.csv", "dev.csv"):
        rows = pd.read_csv(file)
        rows.assign(label=rows.label.map(names)).to_csv(file, index=False)
    assert "--labels" in refusal(capsys, "evaluate", "own/model", "dev.csv", "--against", "own/baseline")
    assert "--labels" in refusal(
        capsys, "mend", "own/model", "train.csv", "--eval", "dev.csv", "--words", "tabby"
    )


def test_a_second_model_gets_its_own_rows_and_keeps_the_first_one_s_labels(capsys):
    rows = pd.read_csv("dev.csv").drop_duplicates("text")
    rows[["text"]].to_csv("texts.csv", index=False)
    pushed("up", 1), pushed("down", -1)
    flags = ["texts.csv", "--against", "own/model", "--to-label", "ask.csv"]
    evaluated(capsys, "up", *flags)
    first = pd.read_csv("ask.csv").drop(columns="label").merge(rows[["text", "label"]]).assign(note="seen")
    first.to_csv("ask.csv", index=False)
    wanted = evaluated(capsys, "down", *flags)["findings"]["texts.csv"]["unsettled"]
    both = pd.read_csv("ask.csv")
    assert (
        both[: len(first)].equals(first) and both.label.isna().sum() == wanted == len(both) - len(first) > 0
    )
    assert evaluated(capsys, "up", *flags)["findings"]["texts.csv"]["unsettled"] == 0


def test_repeats_of_a_few_texts_are_still_too_few(capsys):
    pd.concat([pd.read_csv("dev.csv")[:12]] * 100).to_csv("few.csv", index=False)
    same = ["evaluate", "own/model", "few.csv", "--against", "own/model", "--fail-on", "hurt"]
    assert "On 12 rows" in refusal(capsys, *same)


def test_the_gate_allows_the_price_of_reduce_only_where_that_is_named(capsys):
    pushed("shy", -2)
    command = ["evaluate", "shy", "dev.csv", "--against", "own/model", "--max-loss", "3", "--fail-on", "hurt"]
    assert main(command) == 1 and "positive" in refusal(capsys, *command, "--reduce", "false-positives")
    assert main([*command, "--reduce", "false-positives", "--positive", "rude"]) == 0
    assert "all 'civil' texts that are called 'rude'" in capsys.readouterr().out
    assert main([*command, "--reduce", "false-positives", "--positive", "civil"]) == 1


def test_predict_spares_its_input_and_a_full_disk_is_no_bad_input(capsys, monkeypatch):
    before = Path("dev.csv").read_bytes()
    assert "being read" in refusal(
        capsys, "predict", "own/model", "{path: dev.csv}", "-o", "dev.csv", "--overwrite"
    )
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    assert main(["predict", "own/model", "train.csv"]) == 3 and Path("dev.csv").read_bytes() == before
