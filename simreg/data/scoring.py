"""Accuracy, F1 per class and accuracy per group, beside what always guessing the commonest class gives."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simreg.data.examples import Examples
from simreg.data.labels import NO_CLASS, LabelMatch
from simreg.data.names import in_order


def score(logits: np.ndarray, examples: Examples, match: LabelMatch) -> dict[str, Any]:
    """`logits` has one row per example and one column per class of the model. The result suits JSON."""
    gold, size = match.gold_ids, len(match.classes)
    if logits.shape != (expected := (len(gold), len(match.model_labels))):
        raise ValueError(f"logits have the shape {logits.shape}, not {expected}")
    predicted = match.predicted_ids(logits)
    correct = predicted == gold
    gold_counts = np.bincount(gold, minlength=size)
    mentions = gold_counts + np.bincount(predicted[predicted != NO_CLASS], minlength=size)
    f1 = 2 * np.bincount(gold[correct], minlength=size) / np.maximum(mentions, 1)
    return {
        "accuracy": float(correct.mean()),
        "count": len(gold),
        "majority": float(gold_counts.max() / len(gold)),
        "f1": {name: float(f1[index]) for index, name in enumerate(match.classes) if mentions[index]},
        "groups": {name: _by_group(examples.column(name), correct) for name in examples.groups},
    }


def _by_group(column: pa.ChunkedArray, correct: np.ndarray) -> dict[str, dict[str, float]]:
    values = in_order(pc.unique(column).to_pylist())
    ids = pc.index_in(column, pa.array(values)).to_numpy()
    counts, hits = np.bincount(ids), np.bincount(ids, weights=correct)
    return {
        value: {"accuracy": float(hit / count), "count": int(count)}
        for value, hit, count in zip(values, hits, counts, strict=True)
    }
