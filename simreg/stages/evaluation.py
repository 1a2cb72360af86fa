"""A run's evaluation sets as the verdict sees them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from simreg.data.examples import Examples
from simreg.data.labels import match_labels
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.choice import choosing_rows

if TYPE_CHECKING:
    from simreg.stages.task import Data

# Gives the baseline's and the model's logits for the rows at these places.
Logits = Callable[[Examples, np.ndarray], tuple[np.ndarray, np.ndarray]]


def evaluation_of(
    data: Data,
    labels: Sequence[str],
    name: str,
    logits: Logits,
    conflicting: np.ndarray | None = None,
    rows: np.ndarray | None = None,
) -> Evaluation:
    """`rows` is a mask, and only those rows are asked of `logits`."""
    places = np.arange(len(data.evals[name])) if rows is None else np.flatnonzero(rows)

    def answers(form: str) -> Answers:
        before, after = logits(data.evals[form], places)
        return replace(_unanswered(data, labels, data.evals[form])[places], before=before, after=after)

    forms = data.counterparts.get(name)
    planted = (answers(forms[0]), answers(forms[1])) if forms else None
    return Evaluation(
        name, answers(name), None if conflicting is None else conflicting[places], None, planted
    )


def rows_that_choose(data: Data, labels: Sequence[str]) -> np.ndarray:
    """A mask over the development set. The other rows judge."""
    return choosing_rows(_unanswered(data, labels, data.development).groups)


def _unanswered(data: Data, labels: Sequence[str], examples: Examples) -> Answers:
    blank, groups = np.empty((len(examples), 0)), data.groups_of and data.groups_of(examples)
    return Answers.of(blank, blank, match_labels(examples, labels), groups)
