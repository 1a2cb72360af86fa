"""Shortcuts that the user names: listed words, or a column. The bias model is a table of frequencies."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Discriminator, Field, Tag, model_validator

from simreg.bias.base import Bias
from simreg.data.edits import Ignore, edits_of
from simreg.data.examples import ROLES, Examples
from simreg.data.groups import (
    Groups,
    check_training_groups,
    classes_of_rows,
    column_groups,
    column_names,
    has_column,
    word_groups,
)
from simreg.data.word_list import read_words

if TYPE_CHECKING:
    from simreg.training.stages.stage import Context
    from simreg.training.stages.task import Data, Task
    from simreg.training.stages.trained import Trained

_LIST_OR_ONE = Discriminator(lambda value: "<list>" if isinstance(value, list | tuple) else "<one>")


class NamedShortcut(Bias):
    is_named: ClassVar[bool] = True
    is_multi_label: ClassVar[bool] = True

    def groups(self, examples: Examples, is_needed: bool) -> Groups:
        """`is_needed` is set for the training set and the development set."""
        raise NotImplementedError

    def prepare(self, data: Data) -> Data:
        known = {each.fingerprint: self.groups(each, True) for each in (data.train, data.development)}
        check_training_groups(known[data.train.fingerprint])

        def groups_of(examples: Examples) -> Groups:
            if examples.fingerprint not in known:
                known[examples.fingerprint] = self.groups(examples, False)
            return known[examples.fingerprint]

        return replace(data, groups_of=groups_of)

    def probabilities(self, context: Context, model: Trained | None) -> np.ndarray:
        return self._frequencies(context, context.task.data.train)

    def eval_logits(self, context: Context, model: Trained | None, name: str) -> np.ndarray | None:
        examples = context.task.data.evals[name]
        known = set(context.task.data.groups(context.task.data.train).attribute_names)
        if known.isdisjoint(context.task.data.groups(examples).attribute_names):
            return None
        return np.log(self._frequencies(context, examples).clip(min=np.finfo(float).tiny))

    def _frequencies(self, context: Context, examples: Examples) -> np.ndarray:
        """p(label | attribute) in the training set, under its class balance. p(label) for a new attribute."""
        task = context.task
        train, own = task.data.groups(task.data.train), task.data.groups(examples)
        counts = task.by_class(np.zeros((len(train.attribute_names) + 1, len(task.labels))))
        if task.is_multi_label:
            np.add.at(counts, (train.attribute[:, None], np.arange(len(task.labels)), task.gold), 1)
        else:
            np.add.at(counts, (train.attribute, task.gold), 1)
        counts[-1] = counts.sum(axis=0)
        if context.settings.balance != "none":
            counts /= counts[-1].clip(min=1)
        place_of = {name: place for place, name in enumerate(train.attribute_names)}
        places = np.array([place_of.get(name, -1) for name in own.attribute_names])
        return (counts / counts.sum(axis=-1, keepdims=True))[places[own.attribute]]


class Words(NamedShortcut):
    # The words and phrases, or a file with one on each line.
    words: Annotated[Annotated[list[str], Tag("<list>")] | Annotated[str, Tag("<one>")], _LIST_OR_ONE]
    field: str | None = None

    def prepare(self, data: Data) -> Data:
        # Other sets may call their columns otherwise.
        role = None if self.field is None else data.train.field_role(self.field)
        words = read_words(self.words)
        grouped = NamedShortcut.prepare(self.model_copy(update={"field": role, "words": words}), data)
        return replace(grouped, edits=(Ignore(words, role and ROLES.index(role)),))

    def groups(self, examples: Examples, is_needed: bool) -> Groups:
        return word_groups(examples, self.words, self.field)

    def outside_inputs(self, task: Task) -> Any:
        return sorted(read_words(self.words))


class Column(NamedShortcut):
    column: Annotated[
        Annotated[list[str], Field(min_length=1), Tag("<list>")]
        | Annotated[str, Field(min_length=1), Tag("<one>")],
        _LIST_OR_ONE,
    ]

    def groups(self, examples: Examples, is_needed: bool) -> Groups:
        if is_needed or has_column(examples, self.column):
            return column_groups(examples, self.column)
        anything = f"any {' and '.join(column_names(self.column))}"
        return Groups(np.zeros(len(examples), np.int64), (anything,), *classes_of_rows(examples))


class Edits(Bias):
    """Words and phrases that must not change the answer. They need no bias model, and no labels."""

    # To swap: a file, or a list of words or of sets that change together.
    words: str | list[str | list[str]] | None = None
    # To ignore: a file or a list.
    phrases: str | list[str] | None = None

    needs_labels: ClassVar[bool] = False

    @model_validator(mode="after")
    def _has_its_list(self) -> Self:
        key = "words" if self.kind == "swaps" else "phrases"
        if getattr(self, key) is None:
            raise ValueError(f"the kind {self.kind} needs `{key}`")
        return self

    def prepare(self, data: Data) -> Data:
        sets, edits = data.by_recipe_key().values(), edits_of(self.words, self.phrases)
        return replace(
            data, edits=tuple(x.met_in(row for each in sets for row in each.texts()) for x in edits)
        )

    def outside_inputs(self, task: Task) -> Any:
        return [words for each in task.data.edits for words in each.sets]
