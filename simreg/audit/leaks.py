"""Ways to the label that bypass the text's meaning: another column, and rows that two sets share."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from simreg.audit.folds import Folds
from simreg.audit.results import EvalSet, Score, classes_that_count
from simreg.data.examples import Examples
from simreg.data.labels import training_ids
from simreg.data.reader import source_table
from simreg.data.source import DataSource

_MOST_VALUES = 5000


def telling_columns(source: DataSource, examples: Examples, folds: Folds) -> dict[str, Score]:
    """The other columns whose values, taken as categories, predict held-out labels. Best first."""
    if not examples.spare_columns:
        return {}
    numbers = examples.column("row").to_numpy()[folds.rows]
    # A hash stands for each cell, which may be a long text.
    rows = source_table(source, examples, numbers).rename(columns=str).to_dict("records")
    cells = np.array(
        [[hash(str(row[name]).strip().casefold()) for name in examples.spare_columns] for row in rows]
    )
    gold = training_ids(examples)[folds.rows]
    scores = {name: _by_lookup(cells[:, at], gold, folds) for at, name in enumerate(examples.spare_columns)}
    clear = [name for name, score in scores.items() if score.margin.is_clear]
    return {name: scores[name] for name in sorted(clear, key=lambda name: -scores[name].margin.value)}


def _by_lookup(values: np.ndarray, gold: np.ndarray, folds: Folds) -> Score:
    """Answers with the label that a value has most in the other folds. Rare values count as one."""
    common = [value for value, count in Counter(values.tolist()).most_common(_MOST_VALUES) if count > 1]
    code_of = {value: code for code, value in enumerate(common, 1)}
    codes, totals = np.array([code_of.get(value, 0) for value in values.tolist()]), np.bincount(gold)
    counted = np.isin(np.arange(len(totals)), classes_that_count(totals))
    answers, even_answers = np.empty_like(gold), np.empty_like(gold)
    for train, test in folds.splits():
        counts = np.zeros((len(common) + 1, len(totals)))
        np.add.at(counts, (codes[train], gold[train]), 1)
        answers[test] = counts.argmax(axis=1)[codes[test]]
        even_answers[test] = (counts * counted / counts.sum(axis=0).clip(1)).argmax(axis=1)[codes[test]]
    return Score.of(gold, np.mean(answers == gold), even_answers)


def shared_rows(examples: Examples, evals: Mapping[str, EvalSet]) -> dict[str, int]:
    """How many rows of each set have the words of a training row, in every text."""
    return {name: int(np.isin(other.examples.hashes, examples.hashes).sum()) for name, other in evals.items()}
