"""Saved models on a labelled set: one model's scores, or the verdict on it against another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simreg.data.examples import Examples
from simreg.data.groups import Groups, column_groups, word_groups
from simreg.data.labels import LabelMatch
from simreg.data.scoring import score
from simreg.data.source import DataSource
from simreg.data.word_list import read_words
from simreg.errors import InputError
from simreg.pipeline.saved import open_classifier, read_labelled
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.finding import measure
from simreg.verdict.goal import USUAL_MAX_LOSS, Goal
from simreg.verdict.rule import Verdict


def evaluate(
    model: str,
    source: DataSource,
    against: str | None = None,
    *,
    words: Sequence[str] | str | None = None,
    field: str | None = None,
    columns: Sequence[str] = (),
    metric: str | None = None,
    max_loss: float = USUAL_MAX_LOSS,
    is_balanced: bool = False,
    allow_code: bool = False,
) -> tuple[dict[str, dict[str, Any]], Verdict | None]:
    """The scores of "main" and any "baseline". With groups, the verdict goes by the worst unless told."""
    examples = read_labelled(model, source, allow_code, keep=columns)
    groups = _groups(examples, words, field, columns)
    if metric == "worst_group" and groups is None:
        raise InputError("The worst group needs groups. Name them with --words or --column.")
    names = {"baseline": against, "main": model}
    models = {
        key: open_classifier(name, examples, source.labels, allow_code) for key, name in names.items() if name
    }
    matches = {key: each.match(examples) for key, each in models.items()}
    logits = {key: each.logits(examples) for key, each in models.items()}
    scores = {
        key: score(logits[key], examples, matches[key], groups)
        | {"truncated": each.learner.feed(examples).truncated}
        for key, each in models.items()
    }
    if against is None:
        return scores, None
    classes, gold = matches["main"].classes, matches["main"].gold_ids
    outputs = np.unique(np.concatenate([each.class_of_output for each in matches.values()]))
    before, after = (_by_class(logits[key], matches[key], outputs) for key in names)
    rows = Answers.of(before, after, LabelMatch(classes, (), outputs, gold), groups)
    goal = Goal(metric or ("worst_group" if groups else "accuracy"), max_loss, is_balanced)
    finding = measure(Evaluation(examples.name, rows), goal, groups.names if groups else ())
    return scores, Verdict(examples.name, {examples.name: finding}, max_loss)


def _groups(
    examples: Examples, words: Sequence[str] | str | None, field: str | None, columns: Sequence[str]
) -> Groups | None:
    if words is None:
        return column_groups(examples, columns) if columns else None
    if columns:
        raise InputError("Name the groups by words or by a column, not both.")
    if not (groups := word_groups(examples, read_words(words), field)).attribute.any():
        raise InputError(
            f"The words match no row of {examples.name}. `simreg swap` tests words that the data lacks."
        )
    return groups


def _by_class(logits: np.ndarray, match: LabelMatch, outputs: np.ndarray) -> np.ndarray:
    """Two models may order or divide their classes differently. A class takes its highest output."""
    lowest = logits.min(axis=1, keepdims=True) - 1
    return np.column_stack(
        [np.hstack([logits[:, match.class_of_output == each], lowest]).max(axis=1) for each in outputs]
    )
