"""A model's scores on a data set: overall, by class and by group."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simreg.data.examples import Examples
from simreg.data.groups import Groups
from simreg.data.labels import NO_CLASS, LabelMatch
from simreg.data.names import in_order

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
    "gap": "the gap between the listed words",
    "unlisted_gap": "the gap between words that training never saw",
    "flips": "the share of pairs whose answers differ",
    "agreement": "the share of unchanged answers",
    "false_positive_rate": "the false-positive rate",
}
_SET_METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "worst_group", "auc")
_Z_95 = 1.959963984540054


def score(
    logits: np.ndarray, examples: Examples, match: LabelMatch, groups: Groups | None = None
) -> dict[str, Any]:
    """`logits` has one row per example and one column per class of the model. The result suits JSON."""
    gold, size = match.gold_ids, len(match.classes)
    if logits.shape != (expected := (len(gold), len(match.model_labels))):
        raise ValueError(f"logits have the shape {logits.shape}, not {expected}")
    predicted = match.predicted_ids(logits)
    correct = predicted == gold
    gold_counts = np.bincount(gold, minlength=size)
    mentions = gold_counts + np.bincount(predicted[predicted != NO_CLASS], minlength=size)
    f1 = 2 * np.bincount(gold[correct], minlength=size) / np.maximum(mentions, 1)
    scores: dict[str, Any] = {
        "accuracy": float(correct.mean()),
        "count": len(gold),
        "majority": float(gold_counts.max() / len(gold)),
        "balanced_accuracy": balanced_accuracy(gold, predicted),
        "macro_f1": float(f1[mentions > 0].mean()),
        "auc": _auc(logits, match),
        "f1": {name: float(f1[index]) for index, name in enumerate(match.classes) if mentions[index]},
        "groups": {name: _by_column(examples.column(name), correct) for name in examples.groups},
    }
    if groups is not None:
        by_group = scores["groups"][SHORTCUT_GROUPS] = group_scores(predicted, groups)
        name, worst = min(by_group.items(), key=lambda item: item[1]["accuracy"])
        scores["worst_group"] = {"name": name, "accuracy": worst["accuracy"], "count": worst["count"]}
    return scores


def metric_of(scores: Mapping[str, Any], metric: str) -> float | None:
    """From what `score` gave. A group, or another part that lacks the metric, has its accuracy."""
    value = scores.get(metric, scores["accuracy"])
    return value["accuracy"] if isinstance(value, Mapping) else value


def other_measures(scores: Mapping[str, Any], metric: str) -> list[str]:
    """Those that a table shows beside its metric: all of them, where accuracy alone could mislead."""
    if metric == "accuracy" and scores["majority"] < 2 / 3 and "worst_group" not in scores:
        return []
    return [name for name in _SET_METRICS if name != metric and scores.get(name) is not None]


def balanced_accuracy(gold: np.ndarray, predicted: np.ndarray) -> float:
    """The mean recall of the classes that have rows."""
    counts = np.bincount(gold)
    return float(np.mean(np.bincount(gold, predicted == gold)[counts > 0] / counts[counts > 0]))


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
    centre = hits + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(hits * (count - hits) / count + _Z_95**2 / 4)
    return [min(max(bound / (count + _Z_95**2), 0.0), 1.0) for bound in (centre - spread, centre + spread)]


def _auc(logits: np.ndarray, match: LabelMatch) -> float | None:
    """The mean over classes of one against the rest. Outputs that count as one class add up."""
    present = np.unique(match.gold_ids)
    if len(present) < 2 or np.isnan(logits).any():
        return None
    logits, areas = logits.astype(np.float64), []
    for label in present:
        own, positive = match.class_of_output == label, match.gold_ids == label
        # Log-odds rank rows as probabilities do, and do not round to a tie where a model is sure.
        odds = np.logaddexp.reduce(logits[:, own], axis=1) - np.logaddexp.reduce(logits[:, ~own], axis=1)
        negatives = np.sort(odds[~positive])
        below, up_to = (negatives.searchsorted(odds[positive], side) for side in ("left", "right"))
        areas.append(np.mean(below + up_to) / (2 * len(negatives)))
    return float(np.mean(areas))


def _by_column(column: pa.ChunkedArray, correct: np.ndarray) -> dict[str, dict[str, float]]:
    values = in_order(pc.unique(column).to_pylist())
    ids = pc.index_in(column, pa.array(values)).to_numpy()
    counts, hits = np.bincount(ids), np.bincount(ids, weights=correct)
    return {
        value: {"accuracy": float(hit / count), "count": int(count)}
        for value, hit, count in zip(values, hits, counts, strict=True)
    }
