import json

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, f1_score, recall_score, roc_auc_score

from simreg.data.examples import Examples
from simreg.data.groups import word_groups
from simreg.data.labels import match_labels, training_ids
from simreg.data.scoring import SHORTCUT_GROUPS, score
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
    assert result["macro_f1"] == pytest.approx(f1_score(gold, predicted, labels=classes, average="macro"))
    recall = recall_score(gold, predicted, labels=classes, average="macro")
    assert result["balanced_accuracy"] == pytest.approx(recall)
    shares = {name: softmax(logits, axis=1)[:, np.array(counts_as) == name].sum(axis=1) for name in classes}
    assert result["auc"] == pytest.approx(np.mean([roc_auc_score(gold == n, shares[n]) for n in classes]))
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
        (["0", "1", "2"], NLI, "integer labels"),
        (["0", "1"], ["true", "false"], "integer labels"),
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


def test_no_order_is_guessed_between_two_data_sets():
    assert match_labels(labelled(["1"]), ["bad", "good"]).class_of_output.tolist() == [-1, 0]
    with pytest.raises(InputError, match="integer labels"):
        match_labels(labelled(["0", "1"]), ["bad", "good"], owner="the training set")


def test_listing_the_numbers_settles_that_they_agree(tmp_path):
    examples = read_text(tmp_path / "d.csv", "text,label\na,1\nb,0\n", labels=[0, 1, 2])
    assert match_labels(examples, ["0", "1", "2"]).gold_ids.tolist() == [1, 0]


def test_training_ids_index_the_sorted_names():
    assert training_ids(labelled(["10", "9", "10"])).tolist() == [1, 0, 1]


def test_auc_counts_ties_as_half_tells_sure_rows_apart_and_needs_two_classes():
    def auc(margins, labels):
        examples, logits = labelled(list(labels)), np.float32([[0, margin] for margin in margins])
        return score(logits, examples, match_labels(examples, ["a", "b"]))["auc"]

    assert auc([0, 1, 1, 2], "aabb") == roc_auc_score([0, 0, 1, 1], [0, 1, 1, 2])
    assert auc([800, 900, -np.inf], "aba") == 1
    assert auc([0, 1], "aa") is None and auc([0, np.nan], "ab") is None


@pytest.mark.parametrize("merged", ["non-entailment", "neutral"])
def test_group_scores_agree_with_scikit_learn_and_scipy(merged):
    rng = np.random.default_rng(0)
    gold, negated = rng.choice(["entailment", merged], 300), rng.random(300) < 0.2
    examples = Examples.from_columns("set", np.where(negated, "No, sir", "nobody"), None, gold)
    logits = rng.normal(size=(300, 3))
    third = merged if merged == "non-entailment" else "wrong"
    predicted = np.array([merged, "entailment", third])[logits.argmax(axis=1)]

    result = score(logits, examples, match_labels(examples, NLI), word_groups(examples, ["no"]))

    by_group = json.loads(json.dumps(result))["groups"][SHORTCUT_GROUPS]
    for label in ("entailment", merged):
        for attribute, rows in (("with words", negated), ("without words", ~negated)):
            found, is_label = by_group[f"{label}, {attribute}"], gold[rows] == label
            said = predicted[rows] == label
            assert found["accuracy"] == pytest.approx(recall_score(is_label, said))
            assert found["false_positive_rate"] == pytest.approx(1 - recall_score(~is_label, ~said))
            assert (found["count"], found["tiny"]) == (is_label.sum(), attribute == "with words")
            for key, part in (("interval", said[is_label]), ("false_positive_interval", said[~is_label])):
                wilson = binomtest(part.sum(), len(part)).proportion_ci(method="wilson")
                assert found[key] == pytest.approx(list(wilson))
    worst = result["worst_group"]
    assert worst["accuracy"] == min(each["accuracy"] for each in by_group.values())
    assert all(by_group[worst["name"]][key] == worst[key] for key in ("accuracy", "count"))


def test_groups_without_rows_are_not_scored():
    examples = Examples.from_columns("set", ["no", "yes", "yes"], None, ["a", "a", "b"])
    logits = np.array([[1, 0], [1, 0], [1, 0]])
    result = score(logits, examples, match_labels(examples, ["a", "b"]), word_groups(examples, ["no"]))
    assert len(result["groups"][SHORTCUT_GROUPS]) == 3
    assert result["groups"][SHORTCUT_GROUPS]["a, with words"]["false_positive_rate"] is None
    assert result["worst_group"] == {"name": "b, without words", "accuracy": 0, "count": 1}
