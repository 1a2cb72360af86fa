"""Saved classifiers with random weights, and what Transformers alone makes of them."""

import csv
import json

import torch
import transformers as tf

from simreg.cli.main import main
from simreg.data.examples import Examples
from simreg.models.tokenizer import new_tokenizer
from tests.regularizer.models import CONFIGS
from tests.trainer.small import fact_checks

LABELS = ("REFUTES", "SUPPORTS")
# A decoder whose config does not say that it is one.
_MORE_CONFIGS = {"bloom": (tf.BloomConfig, {"hidden_size": 16, "n_layer": 2, "n_head": 2})}


def rows_of_facts(count, seed=0):
    """`hedged` can be read from the evidence, and `coin` from nothing."""
    rows = fact_checks(count, seed)
    coins = torch.randint(3, (count,), generator=torch.Generator().manual_seed(seed)).tolist()
    return [
        row | {"hedged": "they say" in row["evidence"], "coin": "abc"[coin], "id": index}
        for index, (row, coin) in enumerate(zip(rows, coins, strict=True))
    ]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def save_classifier(folder, architecture, seed, data, more_words="<0> <1>"):
    texts = [f"{row['evidence']} {row['claim']} {more_words}" for row in read_csv(data)]
    tokenizer = new_tokenizer(Examples.from_columns("texts", texts, None, None))
    config_class, settings = (CONFIGS | _MORE_CONFIGS)[architecture]
    config = config_class(
        **settings,
        vocab_size=len(tokenizer),
        pad_token_id=0,
        initializer_range=0.2,
        id2label=dict(enumerate(LABELS)),
    )
    torch.manual_seed(seed)
    tf.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@torch.no_grad()
def outputs_one_by_one(folder, rows):
    """With no padding, no batches and no sorting."""
    model = tf.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    return [
        model(**tokenizer(row["evidence"], row["claim"], return_tensors="pt"), output_hidden_states=True)
        for row in rows
    ]


def printed(capsys, *arguments):
    capsys.readouterr()
    assert main([str(argument) for argument in arguments]) == 0
    out = capsys.readouterr().out
    return json.loads(out) if "--json" in arguments else out
