"""A multi-label model, in which one word decides each output."""

import random

import pandas as pd
import pytest
import torch
import transformers as tf

from simreg.cli.main import main
from tests.mend.posts import PETS, TONES
from tests.trainer.small import read_json, refusal

OUTPUTS = ["rude", "catty"]
SWAP = ["--swap", "tabby,beagle", "method=one-embedding", "-o", "run"]


def posts(count, seed):
    draw = random.Random(seed)
    rows = pd.DataFrame({name: [int(draw.random() < 0.3) for _ in range(count)] for name in OUTPUTS})
    texts = (" ".join([PETS[2 + a], PETS[1 - b], *draw.choices(TONES, k=4)]) for a, b in rows.values)
    return rows.assign(text=[*texts])


@pytest.fixture(scope="session")
def models(trained, tmp_path_factory):
    """In both/ that model, and in blind/ one that never gives its second output."""
    torch.manual_seed(0)
    folder, rows = tmp_path_factory.mktemp("outputs"), posts(200, 0)
    head = {"id2label": dict(enumerate(OUTPUTS)), "problem_type": "multi_label_classification"}
    config = tf.AutoConfig.from_pretrained(trained / "own/model", label2id=None, **head)
    model, tokenizer = (
        tf.BertForSequenceClassification(config),
        tf.AutoTokenizer.from_pretrained(trained / "own/model"),
    )
    inputs, optimizer = (
        tokenizer([*rows.text], return_tensors="pt"),
        torch.optim.Adam(model.parameters(), 0.01),
    )
    for _ in range(80):
        model(**inputs, labels=torch.tensor(rows[OUTPUTS].values).float()).loss.backward()
        optimizer.step(), optimizer.zero_grad()
    for name in ("both", "blind"):
        model.save_pretrained(folder / name), tokenizer.save_pretrained(folder / name)
        model.classifier.bias.data[1] -= 100
    return folder


def test_the_gate_sees_every_output(models, capsys):
    posts(400, 1).to_csv("all.csv"), posts(400, 1).drop(columns="catty").to_csv("first.csv")
    command = ["evaluate", str(models / "blind"), "--against", str(models / "both"), "--fail-on", "hurt"]
    assert main([*command, "all.csv"]) == 1 and "'catty' texts have clearly" in capsys.readouterr().err
    assert "Too few labels" in refusal(capsys, *command, "first.csv")


@pytest.mark.parametrize("columns", [OUTPUTS, OUTPUTS[:1]])
def test_a_mend_that_wrecks_the_second_output_is_not_served(models, columns):
    rows = posts(800, 1)
    rows[["text", *columns]].to_csv("rows.csv")
    assert main(command := ["mend", str(models / "both"), "rows.csv", *SWAP]) == 0
    if columns != OUTPUTS:
        assert read_json("run/verdict.json")["outcome"] == "unclear"
        asked = pd.read_csv("run/to-label.csv")
        asked.assign(catty=asked.text.str.contains("tabby")).to_csv("run/to-label.csv", index=False)
        assert main(command) == 0
    verdict = read_json("run/verdict.json")
    assert verdict["outcome"] == "hurt" and "'catty'" in verdict["summary"]
    assert "simreg_edits" in read_json("run/main/config.json").keys() - read_json("run/model/config.json")
