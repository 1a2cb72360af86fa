"""Phrases whose link to a label weakens or reverses in an evaluation set, as a shortcut's does."""

from dataclasses import dataclass

import numpy as np

from simreg.audit.phrases import PhraseMatrix
from simreg.audit.results import STANDARD_ERRORS, EvalSet
from simreg.data.examples import Examples, Role
from simreg.data.labels import NO_CLASS, training_ids

_MIN_ROWS = 5
# Thousands of phrases are tried, and those that chance favoured in training weaken in any other set.
_DROP_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Shift:
    """`count` rows hold the phrase and the share `p` of them has the label, in training and in the set."""

    phrase: str
    label: str
    count: int
    p: float
    eval_count: int
    eval_p: float
    reverses: bool
    # The fall of the log odds ratio, in standard errors.
    z: float


def shifts(examples: Examples, role: Role, matrix: PhraseMatrix, other: EvalSet, top: int) -> list[Shift]:
    """Clearest first. An odds ratio does not change with the classes' shares, as p(label | phrase) does."""
    classes, gold = other.match.classes, other.match.gold_ids
    labels = other.match.class_of_output[training_ids(examples)]
    shared = (labels != NO_CLASS) & np.isin(labels, gold)
    if len(np.unique(gold)) < 2:
        return []
    matrix = matrix.select(np.flatnonzero(matrix.holds.sum(axis=0) >= _MIN_ROWS))
    here = matrix.label_counts(np.maximum(labels, 0), len(classes), shared.astype(float))
    there = matrix.in_field(other.examples, role).label_counts(gold, len(classes))
    link, variance = _log_odds_ratio(here, np.bincount(labels[shared], minlength=len(classes)))
    eval_link, eval_variance = _log_odds_ratio(there, np.bincount(gold, minlength=len(classes)))
    z = (link - eval_link) / np.sqrt(variance + eval_variance)
    clear = (link > STANDARD_ERRORS * np.sqrt(variance)) & (z > _DROP_STANDARD_ERRORS)
    columns, label_ids = np.nonzero(clear & (there.sum(axis=1, keepdims=True) >= _MIN_ROWS))
    order = np.lexsort((matrix.phrases[columns], -z[columns, label_ids]))
    order = order[matrix.without_fragments(columns[order], top)]
    return [
        Shift(
            matrix.spelling(column, examples.column(role)),
            classes[label],
            int(here[column].sum()),
            float(here[column, label] / here[column].sum()),
            int(there[column].sum()),
            float(there[column, label] / there[column].sum()),
            bool(eval_link[column, label] < 0),
            float(z[column, label]),
        )
        for column, label in zip(columns[order], label_ids[order], strict=True)
    ]


def _log_odds_ratio(counts: np.ndarray, label_totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each phrase and label, with its variance. Half a row in each cell keeps both finite."""
    other_label = counts.sum(axis=1, keepdims=True) - counts
    without = label_totals - counts
    cells = np.stack([counts, other_label, without, label_totals.sum() - label_totals - other_label]) + 0.5
    return np.log(cells[0] * cells[3] / (cells[1] * cells[2])), (1 / cells).sum(axis=0)
