"""A shortcut that the user has named, by words or by a column: its groups, and how far it tells the label."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simreg.audit.results import EvalSet
from simreg.data.examples import Examples, Role
from simreg.data.groups import (
    WORD_ATTRIBUTES,
    Groups,
    check_training_groups,
    column_groups,
    has_column,
    word_groups,
)
from simreg.data.labels import training_ids
from simreg.data.word_list import WordList, read_words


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
        check_training_groups(groups := column_groups(examples, column))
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
