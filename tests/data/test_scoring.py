import json

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

from simreg.data.examples import Examples
from simreg.data.labels import match_labels, training_ids
from simreg.data.scoring import score
from simreg.errors import InputError
from tests.data.helpers import jsonl, read_text

NLI = ["neutral", "ENTAILMENT", "contradiction"]


def labelled(labels):
    return Examples.from_columns("set", ["text"] * len(labels), None, labels)


@pytest.mark.parametrize(
    ("model", "counts_as", "classes"),
    [
        (NLI, ["neutral", "entailment", "contradiction"], ["entailment", "neutral", "contradiction"]),
        (NLI, ["non-entailment", "entailment", "non-entailment"], ["entailment", "non-entailment"]),
        (NLI, ["not_entailment", "entailment", "not_entailment"], ["entailment", "not_entailment"]),
        (
            ["SUPPORTS", "NOT ENOUGH INFO", "REFUTES"],
            ["supports", "wrong", "refutes"],
            ["supports", "refutes"],
        ),
        (["LABEL_0", "LABEL_1"], ["0", "1"], ["0", "1"]),
    ],
)
def test_scores_agree_with_scikit_learn(tmp_path, model, counts_as, classes):
    rng = np.random.default_rng(0)
    gold, hard = rng.choice(classes, 200), rng.random(200) < 0.3
    records = [
        {"text": "t", "label": label, "hard": bool(flag)} for label, flag in zip(gold, hard, strict=True)
    ]
    examples = read_text(tmp_path / "d.jsonl", jsonl(records))
    logits = rng.normal(size=(200, len(model)))
    predicted = np.array(counts_as)[logits.argmax(axis=1)]

    result = json.loads(json.dumps(score(logits, examples, match_labels(examples, model))))

    assert (result["accuracy"], result["count"]) == (accuracy_score(gold, predicted), 200)
    assert result["majority"] == max(np.mean(gold == name) for name in classes)
    f1 = f1_score(gold, predicted, labels=classes, average=None)
    assert result["f1"] == pytest.approx(dict(zip(classes, f1, strict=True)))
    assert result["groups"]["hard"] == {
        value: {"accuracy": accuracy_score(gold[rows], predicted[rows]), "count": rows.sum()}
        for value, rows in (("true", hard), ("false", ~hard))
    }


def test_folding_comes_after_the_choice_and_is_described():
    match = match_labels(labelled(["entailment", "non-entailment"]), NLI)
    assert match.predicted_ids(np.log([[0.3, 0.4, 0.3]])).tolist() == [0]
    assert "predicting neutral counts as non-entailment" in match.describe()
    assert match_labels(labelled(["a"]), ["a", "b"]).describe() == "predicting b counts as wrong"


@pytest.mark.parametrize(
    ("labels", "model", "message"),
    [
        (["0", "1"], NLI, r"integer labels \(0, 1\).*`labels: \{0: NAME, 1: NAME\}`.*--labels"),
        (["0", "1"], ["0", "1", "2"], "may mean different things"),
        (["entailment", "maybe"], NLI, "the label 'maybe', which is no class of the model"),
        (["entailment", "neutral"], ["entailment", "non-entailment"], "the label 'neutral'"),
        (["a", "b"], ["LABEL_0", "LABEL_1"], "the label 'a'"),
        (["a"], ["a", "A"], "mean the same"),
    ],
)
def test_labels_that_do_not_match_are_refused(labels, model, message):
    with pytest.raises(InputError, match=message):
        match_labels(labelled(labels), model)


def test_listing_the_numbers_settles_that_they_agree(tmp_path):
    examples = read_text(tmp_path / "d.csv", "text,label\na,1\nb,0\n", labels=[0, 1, 2])
    assert match_labels(examples, ["0", "1", "2"]).gold_ids.tolist() == [1, 0]


def test_training_ids_index_the_sorted_names():
    assert training_ids(labelled(["10", "9", "10"])).tolist() == [1, 0, 1]
