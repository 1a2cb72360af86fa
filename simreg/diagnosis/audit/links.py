"""How phrases are linked to a label: the groups of a named shortcut, and links that shift in another set."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from simreg.data.examples import Examples, Role
from simreg.data.groups import (
    WORD_ATTRIBUTES,
    Groups,
    check_training_groups,
    column_groups,
    has_column,
    word_groups,
)
from simreg.data.labels import NO_CLASS, training_ids
from simreg.data.word_list import WordList, read_words
from simreg.diagnosis.audit.phrases import FRAGMENTS_PER_PHRASE, PhraseMatrix
from simreg.diagnosis.audit.results import STANDARD_ERRORS, EvalSet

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
    texts, totals = examples.column(role), np.bincount(labels[shared], minlength=len(classes))

    def clear(matrix: PhraseMatrix) -> Iterator[tuple[int, Shift]]:
        """Each with its column."""
        here = matrix.label_counts(np.maximum(labels, 0), len(classes), shared.astype(float))
        there = matrix.in_field(other.examples, role).label_counts(gold, len(classes))
        link, variance = _log_odds_ratio(here, totals)
        eval_link, eval_variance = _log_odds_ratio(there, np.bincount(gold, minlength=len(classes)))
        z = (link - eval_link) / np.sqrt(variance + eval_variance)
        is_clear = (link > STANDARD_ERRORS * np.sqrt(variance)) & (z > _DROP_STANDARD_ERRORS)
        places = np.argwhere(is_clear & (there.sum(axis=1, keepdims=True) >= _MIN_ROWS)).tolist()
        for at, label in sorted(places, key=lambda place: (-z[*place], matrix.phrases[place[0]])):
            counts = int(here[at].sum()), int(there[at].sum())
            p, eval_p = float(here[at, label] / counts[0]), float(there[at, label] / counts[1])
            is_reversed = bool(eval_link[at, label] < 0)
            yield (
                at,
                Shift(
                    matrix.phrases[at],
                    classes[label],
                    counts[0],
                    p,
                    counts[1],
                    eval_p,
                    is_reversed,
                    float(z[at, label]),
                ),
            )

    matrix = matrix.select(np.flatnonzero(matrix.holds.sum(axis=0) >= _MIN_ROWS))
    fragments = np.array([at for at, _ in islice(clear(matrix), top * FRAGMENTS_PER_PHRASE)], int)
    wholes = {each.words: each for each in islice(matrix.joined(fragments, texts), top)}
    found = islice(clear(matrix.with_phrases([*wholes.values()])), top) if wholes else ()
    return [replace(each, phrase=wholes[each.phrase].spelling(texts)) for _, each in found]


def _log_odds_ratio(counts: np.ndarray, label_totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each phrase and label, with its variance. Half a row in each cell keeps both finite."""
    other_label = counts.sum(axis=1, keepdims=True) - counts
    without = label_totals - counts
    cells = np.stack([counts, other_label, without, label_totals.sum() - label_totals - other_label]) + 0.5
    return np.log(cells[0] * cells[3] / (cells[1] * cells[2])), (1 / cells).sum(axis=0)


@dataclass(frozen=True)
class NamedShortcut:
    # The `bias` section of a recipe.
    bias: dict[str, Any]
    groups: Groups
    eval_groups: dict[str, Groups]
    # The training rows that hold each word.
    word_rows: dict[str, int]

    @classmethod
    def of_words(
        cls, examples: Examples, evals: Mapping[str, EvalSet], given: Sequence[str] | str, role: Role
    ) -> "NamedShortcut":
        words = read_words(given)
        word_list, rows, holds = WordList(words), Counter[str](), []
        for text in examples.texts_of(role):
            rows.update(found := word_list.found_in(text))
            holds.append(int(bool(found)))
        labels = training_ids(examples)
        groups = Groups(np.array(holds), WORD_ATTRIBUTES, labels, examples.label_names, examples.name)
        check_training_groups(groups)
        bias = {"kind": "words", "words": given if isinstance(given, str) else words}
        return cls(
            bias | ({"field": role} if len(examples.fields) > 1 else {}),
            groups.of_classes_with_rows(),
            {
                name: word_groups(other.examples, words, role).of_classes_with_rows()
                for name, other in evals.items()
            },
            {word: rows[word] for word in words},
        )

    @classmethod
    def of_column(
        cls, examples: Examples, evals: Mapping[str, EvalSet], column: str | list[str]
    ) -> "NamedShortcut":
        groups = column_groups(examples, column)
        check_training_groups(groups)
        sets = {name: other.examples for name, other in evals.items() if has_column(other.examples, column)}
        eval_groups = {
            name: column_groups(other, column).of_classes_with_rows() for name, other in sets.items()
        }
        return cls({"kind": "column", "column": column}, groups.of_classes_with_rows(), eval_groups, {})

    @property
    def table(self) -> np.ndarray:
        """The training rows of each label (down) and attribute (across)."""
        return self.groups.counts.reshape(len(self.groups.label_names), -1)

    def as_json(self) -> dict[str, Any]:
        """A group's `p` is p(label | attribute)."""
        shares = (self.table / self.table.sum(axis=0)).ravel()
        groups = {
            name: {"count": int(count), "p": float(p)}
            for name, count, p in zip(self.groups.names, self.table.ravel(), shares, strict=True)
        }
        evals = {
            name: dict(zip(each.names, each.counts.tolist(), strict=True))
            for name, each in self.eval_groups.items()
        }
        return {"kind": self.bias["kind"], "groups": groups, "eval": evals, "words": self.word_rows}
