"""A model's scores on a data set: overall, by class and by group."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import binomtest, rankdata

from simreg.data.examples import Examples
from simreg.data.groups import Groups
from simreg.data.labels import NO_CLASS, LabelMatch
from simreg.data.logits import log_odds
from simreg.data.names import in_order
from simreg.support.settings import development_set

# `groups` has an entry for each group column, and this one for the groups of a named shortcut.
SHORTCUT_GROUPS = "label and shortcut"
# With fewer rows, the 95% interval of an accuracy can be over 26 points wide.
TINY_GROUP = 50
METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
    "worst_group": "worst-group accuracy",
    "auc": "AUC",
    "recall": "recall",
    "closing": "the gap closed by",
    "gap": "the gap between the swapped words",
    "phrase_gap": "the gap that the ignored phrases make",
    "unlisted_gap": "the gap between words that training never saw",
    "kept_gap": "the gap of the lists that it was mended for before",
    "contrast": "the difference that two unlike words make in a pair",
    "flips": "the fraction of copies whose answer flips",
    "agreement": "the fraction of unchanged answers",
    "ordinary": "accuracy where the shortcut is right",
    "false_positive_rate": "the false-positive rate",
    "false-positives": "the rate of false positives",
    "false-negatives": "the rate of false negatives",
}
# By stage, and then by evaluation set, what `score` gives.
Metrics = dict[str, dict[str, dict[str, Any]]]
_MEANS = ("accuracy", "majority", "balanced_accuracy", "macro_f1", "auc")
_SET_METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "worst_group", "auc")


def score(
    logits: np.ndarray, examples: Examples, match: LabelMatch, groups: Groups | None = None
) -> dict[str, Any]:
    """`logits` has one row per example and one column per class of the model. The result suits JSON."""
    gold = match.gold_ids
    if logits.shape != (expected := (len(gold), len(match.model_labels))):
        raise ValueError(f"logits have the shape {logits.shape}, not {expected}")
    predicted = match.predicted_ids(logits)
    correct = predicted == gold
    classes, (f1,) = f1_by_class(gold, predicted, np.ones((1, len(gold))))
    scores: dict[str, Any] = {
        "accuracy": float(correct.mean()),
        "count": len(gold),
        "majority": float(np.bincount(gold).max() / len(gold)),
        "balanced_accuracy": float(recalls(correct, gold).mean()),
        "macro_f1": float(f1.mean()),
        "auc": auc_of(logits, match.class_of_output, gold),
        "f1": {match.classes[index]: float(each) for index, each in zip(classes, f1, strict=True)},
        "groups": {name: _by_column(examples.column(name), correct) for name in examples.groups},
    }
    if groups is not None:
        by_group = scores["groups"][SHORTCUT_GROUPS] = group_scores(predicted, groups)
        name, worst = min(by_group.items(), key=lambda item: item[1]["accuracy"])
        scores["worst_group"] = {"name": name, "accuracy": worst["accuracy"], "count": worst["count"]}
    return scores


def over_outputs(outputs: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """What `score` gave for each of several labels, as their mean, with every output's classes and groups."""
    first, *others = each = [*outputs.values()]
    if not others:
        return first
    scores = {"count": first["count"], "outputs": dict(outputs)}
    for key in (key for key in _MEANS if key in first):
        known = [x[key] for x in each if x[key] is not None]
        scores[key] = fmean(known) if known else None
    for part in {"aligned", "conflicting"} & first.keys():
        parts = {name: x[part] for name, x in outputs.items()}
        scores[part] = over_outputs(parts) | {"count": max(x["count"] for x in parts.values())}
    if "groups" not in first:
        return scores
    groups = {"output": {name: {key: x[key] for key in ("accuracy", "count")} for name, x in outputs.items()}}
    for column, values in first["groups"].items():
        of_outputs = [x["groups"][column] for x in each]
        if column == SHORTCUT_GROUPS:
            groups[column] = {name: group for own in of_outputs for name, group in own.items()}
            scores["worst_group"] = min((x["worst_group"] for x in each), key=lambda x: x["accuracy"])
        else:
            groups[column] = {
                name: group | {"accuracy": fmean(own[name]["accuracy"] for own in of_outputs)}
                for name, group in values.items()
            }
    return scores | {"groups": groups, "f1": {name: f1 for x in each for name, f1 in x["f1"].items()}}


def metric_of(scores: Mapping[str, Any], metric: str) -> float | None:
    """From what `score` gave. A group, or another part that lacks the metric, has its accuracy."""
    value = scores.get(metric, scores["accuracy"])
    return value["accuracy"] if isinstance(value, Mapping) else value


def is_challenge(name: str, sets: Collection[str]) -> bool:
    """Whether the user gave this evaluation set, and it has no say."""
    return "/" not in name and name != development_set(sets)


def other_measures(scores: Mapping[str, Any], metric: str, with_auc: bool = False) -> list[str]:
    """Those that a table shows beside its metric: all of them, where accuracy alone could mislead."""
    names: Sequence[str] = _SET_METRICS
    if metric == "accuracy" and not 2 / 3 <= scores["majority"] < 1 and "worst_group" not in scores:
        names = ["auc"] if with_auc else []
    return [name for name in names if name != metric and scores.get(name) is not None]


def recalls(right: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The accuracy of each class, or group, that has rows. Their mean is the balanced accuracy."""
    counts = np.bincount(ids)
    return np.bincount(ids, right)[counts > 0] / counts[counts > 0]


def f1_by_class(gold: np.ndarray, predicted: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes that occur, and their F1 for each row of `times`, which gives each example a weight."""
    classes = np.union1d(gold, predicted[predicted != NO_CLASS])

    def count(ids: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(ids + 1, each, classes[-1] + 2)[classes + 1] for each in times])

    mentions = np.ma.masked_equal(count(gold) + count(predicted), 0)
    return classes, 2 * count(np.where(gold == predicted, gold, NO_CLASS)) / mentions


def group_scores(predicted: np.ndarray, groups: Groups) -> dict[str, dict[str, Any]]:
    """For each group that has rows. `predicted` indexes the set's classes.

    A group's accuracy is the recall of its label among the rows with its attribute. Its `negatives` are
    the other rows with that attribute, and a false positive is one of them that was given its label.
    """
    width, counts, names = len(groups.attribute_names), groups.counts, groups.names
    correct = predicted == groups.labels
    hits = np.bincount(groups.ids[correct], minlength=len(counts))
    mistaken = ~correct & (predicted != NO_CLASS)
    false_positives = np.bincount((predicted * width + groups.attribute)[mistaken], minlength=len(counts))
    with_attribute = np.bincount(groups.attribute, minlength=width)
    scores = {}
    for group in np.flatnonzero(counts):
        count, hit, false = int(counts[group]), int(hits[group]), int(false_positives[group])
        negatives = int(with_attribute[group % width]) - count
        scores[names[group]] = {
            "accuracy": hit / count,
            "count": count,
            "interval": wilson_interval(hit, count),
            "tiny": count < TINY_GROUP,
            "false_positive_rate": false / negatives if negatives else None,
            "negatives": negatives,
            "false_positive_interval": wilson_interval(false, negatives) if negatives else None,
        }
    return scores


def wilson_interval(hits: int, count: int) -> list[float]:
    """The 95% interval of a share."""
    return [float(end) for end in binomtest(hits, count).proportion_ci(method="wilson")]


def auc_of(logits: np.ndarray, class_of_output: np.ndarray, gold: np.ndarray) -> float | None:
    """The mean over classes of one against the rest. Outputs that count as one class add up."""
    present = np.unique(gold)
    if len(present) < 2 or np.isnan(logits).any():
        return None
    classes, column = np.unique(np.concatenate([present, class_of_output]), return_inverse=True)
    by_class = np.full((len(classes), len(gold)), -np.inf)
    np.logaddexp.at(by_class, column[len(present) :], logits.T.astype(float))
    areas = []
    # Log-odds rank rows as probabilities do, and do not round to a tie where a model is sure.
    for label, odds in zip(present, log_odds(by_class.T).T[column[: len(present)]], strict=True):
        # By ranks, since scikit-learn takes a second to load and longer to check its input than to score it.
        is_own, count = gold == label, (gold == label).sum()
        wins = rankdata(np.nan_to_num(odds))[is_own].sum() - count * (count + 1) / 2
        areas.append(wins / (count * (len(gold) - count)))
    return float(np.mean(areas))


def _by_column(column: pa.ChunkedArray, correct: np.ndarray) -> dict[str, dict[str, float]]:
    values = in_order(pc.unique(column).to_pylist())
    ids = pc.index_in(column, pa.array(values)).to_numpy()
    counts, hits = np.bincount(ids), np.bincount(ids, weights=correct)
    return {
        value: {"accuracy": float(hit / count), "count": int(count)}
        for value, hit, count in zip(values, hits, counts, strict=True)
    }
