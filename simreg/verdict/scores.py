"""One model's scores on a set, over every output that the set has labels for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simreg.data.examples import Examples
from simreg.data.gold import gold_of
from simreg.data.groups import Groups
from simreg.data.labels import LabelMatch
from simreg.data.logits import no_and_yes
from simreg.data.scoring import over_outputs, score
from simreg.verdict.answers import Answers, classes_of

PART_METRICS = ("accuracy", "balanced_accuracy", "macro_f1")


def scores_on(
    examples: Examples,
    logits: np.ndarray,
    labels: Sequence[str],
    sigmoids: bool,
    groups: Groups | None = None,
    conflicting: np.ndarray | None = None,
) -> dict[str, Any]:
    """`conflicting` has the rows that a bias model gets wrong, with a column for each of several labels."""
    gold = gold_of(examples, labels, sigmoids) if sigmoids else {}
    labelled = [at for at, each in enumerate(gold.values()) if each.is_labelled]
    if len(labelled) < 2:
        logits, match = classes_of(logits, examples, labels, sigmoids)
        return (
            _of_output(examples, logits, match, groups, conflicting)
            if match.is_labelled
            else {"count": len(examples)}
        )
    outputs = {}
    for at in labelled:
        match, wrong = gold[labels[at]], None if conflicting is None else conflicting[:, at]
        own = groups and replace(groups, labels=match.gold_ids, label_names=match.classes)
        outputs[labels[at]] = _of_output(examples, no_and_yes(logits[:, at]), match, own, wrong)
    return over_outputs(outputs)


def _of_output(
    examples: Examples, logits: np.ndarray, match: LabelMatch, groups: Groups | None, wrong: np.ndarray | None
) -> dict[str, Any]:
    scores = score(logits, examples, match, groups)
    if wrong is None:
        return scores
    answers = Answers.of(logits, logits, match)
    return scores | {"aligned": _part(answers[~wrong]), "conflicting": _part(answers[wrong])}


def _part(rows: Answers) -> dict[str, Any]:
    scores = {metric: rows.score(rows.after, metric) if len(rows) else None for metric in PART_METRICS}
    return scores | {"count": len(rows)}
