"""A user's model is scored as it is, or refused by name."""

from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import torch
import transformers as tf

from simreg.cli.main import main
from tests.models.folders import FIRST, SECOND, edit_json, plain_logits, rewrite_weights, save_encoder
from tests.trainer.small import refusal

NAMES = {"id2label": {0: "REFUTES", 1: "SUPPORTS"}}
SPOILS = {
    "tokenizer": lambda: [each.unlink() for each in Path("own").glob("tokenizer*")],
    "pooling.weight": lambda: rewrite_weights(Path("own"), lambda x: x | {"pooling.weight": torch.ones(2)}),
    "MeanPooled": lambda: edit_json(
        Path("own/config.json"), architectures=["MeanPooledBertForSequenceClassification"]
    ),
    "SetFit": lambda: Path("own/model_head.pkl").touch(),
    "NaN": lambda: rewrite_weights(
        Path("own"), lambda x: x | {"classifier.bias": x["classifier.bias"] * torch.nan}
    ),
}


@pytest.mark.parametrize("cause", SPOILS)
def test_a_model_that_cannot_be_read_as_it_is_gives_no_answers(small, capsys, cause):
    save_encoder("own", **NAMES)
    SPOILS[cause]()
    assert cause in refusal(capsys, "predict", "own", "dev.csv")


@pytest.mark.parametrize(
    ("head", "config"),
    [(NAMES, {"architectures": ["ReviewModel"]}), ({"num_labels": 1}, {"problem_type": "regression"})],
)
def test_an_unusual_config_over_stock_weights_works(small, head, config):
    logits = plain_logits(save_encoder("own", **head), "own")
    edit_json(Path("own/config.json"), **config)
    pd.DataFrame({"evidence": FIRST, "claim": SECOND}).to_csv("rows.csv", index=False)
    assert main(["predict", "own", "rows.csv", "-o", "out.csv"]) == 0
    wanted = logits.softmax(1) if logits.shape[1] > 1 else logits.sigmoid()
    assert pd.read_csv("out.csv").filter(like="p(").to_numpy() == pytest.approx(wanted.numpy(), abs=1e-4)


def test_canine_reads_one_letter(small):
    config = tf.CanineConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, num_hash_buckets=64
    )
    tf.CanineForSequenceClassification(config).save_pretrained("own")
    tf.CanineTokenizer().save_pretrained("own")
    Path("texts.txt").write_text("k\nkettle")
    assert main(["predict", "own", "texts.txt"]) == 0


def test_predict_writes_a_row_for_each_one_it_was_given(small):
    save_encoder("own", **NAMES)
    pd.DataFrame({"id": range(4), "text": ["red", "", " ", "blue"]}).to_csv("rows.csv", index=False)
    assert main(["predict", "own", "rows.csv", "-o", "out.csv"]) == 0
    answers = pd.read_csv("out.csv")
    assert [*answers.id] == [0, 1, 2, 3] and [*answers.prediction.notna()] == [True, False, False, True]
    assert [*answers] == ["id", "text", "prediction", "p(REFUTES)", "p(SUPPORTS)"]


def test_a_crash_is_told_from_a_failed_check(small):
    save_encoder("own", **NAMES)
    with mock.patch.object(torch.nn.LayerNorm, "forward", side_effect=RuntimeError("a fault")):
        assert main(["evaluate", "own", "dev.csv", "--against", "own", "--fail-on", "hurt"]) == 3
