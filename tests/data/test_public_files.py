"""Published files, against a reading made here with the standard library."""

import csv
import unicodedata

import pytest

from simreg.data.labels import match_labels
from simreg.errors import InputError
from tests.data.helpers import SHARED, load_jsonl, needs_shared, read, rows_of

pytestmark = needs_shared
NLI = ("entailment", "neutral", "contradiction")


def tidy(text):
    return unicodedata.normalize("NFC", text).strip()


@pytest.mark.parametrize(
    ("name", "first", "second", "count"),
    [
        ("mnli/train.jsonl", "premise", "hypothesis", 19_760),
        ("mnli/dev_matched.jsonl", "premise", "hypothesis", 9_815),
        ("hans/eval.jsonl", "premise", "hypothesis", 5_000),
        ("fever/train.jsonl", "evidence", "claim", 13_670),
        ("fever/dev.jsonl", "evidence", "claim", 4_874),
        ("fever/symmetric_v0.1_generated.jsonl", "evidence_sentence", "claim", 717),
        ("fever/symmetric_v0.2_dev.jsonl", "evidence", "claim", 708),
    ],
)
def test_json_lines(name, first, second, count):
    examples, records = read(SHARED / name), load_jsonl(SHARED / name)
    assert (len(examples), examples.fields) == (count, (first, second))
    for role, key in (("first", first), ("second", second), ("label", "label")):
        assert examples.column(role).to_pylist() == [tidy(record[key]) for record in records]


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("as-found/glue_mnli_train.tsv", "gold_label"),
        ("as-found/glue_mnli_dev.tsv", "gold_label"),
        ("as-found/glue_mnli_test.tsv", None),
        ("paws/wiki_dev.tsv", "label"),
    ],
)
def test_tab_separated(name, label):
    with open(SHARED / name, encoding="utf-8") as file:
        records = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    examples = read(SHARED / name, need_labels=bool(label))
    for role, key in (("first", "sentence1"), ("second", "sentence2"), ("label", label)):
        if key:
            assert examples.column(role).to_pylist() == [tidy(record[key]) for record in records]
    assert bool(examples.label_names) == bool(label)


def test_groups():
    assert read(SHARED / "hans/eval.jsonl").groups == ("heuristic", "subcase")
    assert read(SHARED / "mnli/dev_matched.jsonl").column("hard").to_pylist().count("true") == 4_573


def test_hans_integers_must_be_named():
    path = SHARED / "as-found/hans_integer_labels.csv"
    with pytest.raises(InputError, match="integer labels"):
        match_labels(read(path), NLI)
    named = read(path, labels=["entailment", "non-entailment"])
    assert named.label_counts() == {"entailment": 34, "non-entailment": 26}


def test_other_column_names_and_label_order():
    path, names = SHARED / "as-found/mnli_other_label_order.jsonl", ["neutral", "contradiction", "entailment"]
    examples = read(path, columns={"first": "document", "second": "query"}, labels=names)
    assert rows_of(examples) == [
        (tidy(record["document"]), tidy(record["query"]), names[record["label"]])
        for record in load_jsonl(path)
    ]


def test_evidence_lists():
    path = SHARED / "as-found/fever_evidence_lists.jsonl"
    assert list(read(path).table["first"]) == [
        tidy(" ".join(record["evidence"])) for record in load_jsonl(path)
    ]
