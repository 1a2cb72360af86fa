"""The data and the model of a run, read and checked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from simreg.console import say, say_once
from simreg.data.examples import ROLES, Examples, Role
from simreg.data.groups import Groups
from simreg.data.labels import training_ids
from simreg.data.names import label_key
from simreg.data.wording import count_of, listing
from simreg.data.words import each_text
from simreg.errors import InputError
from simreg.models.head import ClassNames, are_numbers
from simreg.models.transformer import TransformerLearner
from simreg.settings import Lora, NewModel, development_set


@dataclass(frozen=True)
class Data:
    train: Examples
    evals: dict[str, Examples]
    # The same training rows without the bias, where the bias was planted.
    clean_train: Examples | None = None
    # For an evaluation set, the names of its forms in which the bias is right and wrong by construction.
    counterparts: dict[str, tuple[str, str]] = field(default_factory=dict)
    # Where the user has named the shortcut.
    groups_of: Callable[[Examples], Groups] | None = None

    @property
    def development(self) -> Examples:
        return self.evals[development_set(self.evals)]

    def groups(self, examples: Examples) -> Groups:
        if self.groups_of is None:
            raise InputError("Groups need a named shortcut: set bias.kind to words or column.")
        return self.groups_of(examples)

    def unscored(self, examples: Examples) -> Examples:
        """Without the rows that an evaluation set has too, so that a method may fit to them."""
        scored = {row for each in self.evals.values() for row in _texts(each)}
        rows = np.flatnonzero([row not in scored for row in _texts(examples)])
        if not len(rows):
            raise InputError(
                f"Every row of {examples.name} is under data.eval too, so none can be fitted to."
            )
        if len(rows) == len(examples):
            return examples
        say(f"{examples.name}: left out {count_of(len(examples) - len(rows), 'row')} that data.eval has too")
        return examples.take(rows)

    def by_recipe_key(self) -> dict[str, Examples]:
        return {"data.train": self.train} | {f"data.eval.{name}": each for name, each in self.evals.items()}


def _texts(examples: Examples) -> Iterator[tuple[str, ...]]:
    return zip(*(each_text(examples.column(role)) for role in ROLES[: len(examples.fields)]), strict=True)


@dataclass(frozen=True)
class Task:
    data: Data
    model: TransformerLearner
    max_length: int | None
    # The training source's `labels`, which also names the classes of a model that only numbers them.
    class_names: ClassNames = None

    @classmethod
    def open(
        cls,
        data: Data,
        model: str | NewModel,
        max_length: int | None,
        allow_code: bool,
        lora: Lora | None = None,
        class_names: ClassNames = None,
    ) -> "Task":
        found = TransformerLearner.open(model, data.train, max_length, allow_code)
        labels = data.train.label_names
        places = [label_key(label) for label in found.labels]
        if sorted(places) == sorted(label_key(label) for label in labels):
            # The model is a classifier for these labels already, and they keep their numbers.
            labels = tuple(sorted(labels, key=lambda label: places.index(label_key(label))))
        learner = _to_train(found.with_class_names(class_names), labels, ROLES[: len(data.train.fields)])
        return cls(data, learner.with_lora(lora), max_length, class_names)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.model.labels

    @property
    def gold(self) -> np.ndarray:
        """Each training row's index into `labels`."""
        return self.gold_of(self.data.train)

    def gold_of(self, examples: Examples) -> np.ndarray:
        keys = [label_key(label) for label in self.labels]
        if unknown := [name for name in examples.label_names if label_key(name) not in keys]:
            raise InputError(f"{examples.name} has the label '{unknown[0]}', which the training set lacks.")
        places = np.array([keys.index(label_key(name)) for name in examples.label_names])
        return places[training_ids(examples)]

    def learner(self, model: str | NewModel | None) -> TransformerLearner:
        """Another model to train on the same labels and texts. None is the run's own, which has its LoRA."""
        if model is None:
            return self.model
        learner = _to_train(self._open(model), self.labels, self.model.fields)
        return learner.with_lora(self.model.lora if learner.source == self.model.source else None)

    def classifier(self, name: str, fields: Sequence[Role] | None = None) -> TransformerLearner:
        """A trained classifier, whose `build` gives outputs in the order of `labels`. By default it reads the
        fields that it was trained on."""
        found = self._open(name)
        found.check_classifier()
        learner = found.for_training(self.labels, fields or found.fields)
        if not learner.keeps_head or None in learner.trained_outputs:
            advice = "Name them alike in its config.json, or with data.train.labels."
            if are_numbers(found.labels) and len(found.labels) == len(self.labels):
                advice = (
                    "List the training set's labels in the model's order, with data.train.labels: [A, B]."
                )
            raise InputError(
                f"The model {name} has the labels {listing(found.labels)}, and the training set has "
                f"{listing(self.labels)}. {advice}"
            )
        return replace(learner, needs_head=True)

    def _open(self, model: str | NewModel) -> TransformerLearner:
        found = TransformerLearner.open(model, self.data.train, self.max_length, self.model.allow_code)
        return found.with_class_names(self.class_names).sharing_tokens_with(self.model)


def _to_train(found: TransformerLearner, labels: Sequence[str], fields: Sequence[Role]) -> TransformerLearner:
    learner = found.for_training(labels, fields).separating_pairs()
    if remark := learner.describe_head():
        say_once(remark)
    return learner
