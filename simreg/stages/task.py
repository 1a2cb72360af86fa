"""The data and the model of a run, read and checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from simreg.console import say
from simreg.data.examples import Examples, Role
from simreg.data.groups import Groups
from simreg.data.labels import match_labels, training_ids
from simreg.data.names import label_key
from simreg.data.wording import count_of, listing
from simreg.errors import InputError
from simreg.models.head import ClassNames, are_numbers, has_sigmoids, outputs_for
from simreg.models.tokenizer import embedding_rows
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
        scored = {row for each in self.evals.values() for row in each.texts()}
        rows = np.flatnonzero([row not in scored for row in examples.texts()])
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


@dataclass(frozen=True)
class Task:
    data: Data
    model: TransformerLearner
    max_length: int | None
    # The training source's `labels`, which also names the classes of a model that only numbers them.
    class_names: ClassNames = None
    # A model is opened many times in a run, and each run says once what it finds.
    _said: set[str] = field(default_factory=set, repr=False)

    @classmethod
    def open(
        cls,
        data: Data,
        model: str | NewModel,
        max_length: int | None,
        allow_code: bool,
        lora: Lora | None = None,
        class_names: ClassNames = None,
        baseline: str | None = None,
    ) -> "Task":
        """Where `model`, or else `baseline`, is a classifier for the data's classes, they take its order,
        and the models that are saved take its names."""
        found = TransformerLearner.open(model, data.train, max_length, allow_code)
        task = cls(data, found, max_length, class_names)
        owners = [found := task._checked(found), *map(task._open, filter(None, [baseline]))]
        labels, names = next(filter(None, map(task._in_order_of, owners)), (data.train.label_names, ()))
        learner = task._to_train(replace(found, saved_labels=names), labels, data.train.roles)
        return replace(task, model=learner.with_lora(lora))

    def in_order_of_data(self) -> "Task":
        """As earlier releases ordered the classes, wherever `model` did not spell them as the data does."""
        model = replace(self.model, saved_labels=()).for_training(
            self.data.train.label_names, self.model.fields
        )
        return replace(self, model=model)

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
        learner = self._to_train(self._open(model), self.labels, self.model.fields)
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
        self._say(learner.describe_head())
        return replace(learner, needs_head=True)

    def _open(self, model: str | NewModel) -> TransformerLearner:
        found = TransformerLearner.open(model, self.data.train, self.max_length, self.model.allow_code)
        return replace(
            self._checked(found).sharing_tokens_with(self.model), saved_labels=self.model.saved_labels
        )

    def _checked(self, found: TransformerLearner) -> TransformerLearner:
        self._say(found.describe_unknown(self.data.train))
        if len(found.tokenizer) > embedding_rows(found.config):
            # A token without an embedding is refused here, and not once training is over.
            for examples in self.data.by_recipe_key().values():
                found.feed(examples)
        return found.with_class_names(self.class_names)

    def _in_order_of(self, own: TransformerLearner) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
        """The data's classes in the order of a classifier's outputs, and the names to save them under."""
        classes, names = self.data.train.label_names, own.trained_labels
        outputs = outputs_for(names, classes)
        if len(names) != len(classes) or {*outputs} != {*range(len(names))}:
            return None
        labels = tuple(classes[outputs.index(output)] for output in range(len(names)))
        # A run is later scored by the saved names, and a guess may go otherwise on a set that lacks a class.
        agree = all(_scored_alike(examples, names, labels) for examples in self.data.evals.values())
        if not agree:
            self._say(f"Not every set pairs with the classes of {own.source}, so the data's names are saved.")
        return labels, names if agree and not has_sigmoids(own.config) else ()

    def _to_train(
        self, found: TransformerLearner, labels: Sequence[str], fields: Sequence[Role]
    ) -> TransformerLearner:
        learner = found.for_training(labels, fields).separating_pairs()
        self._say(learner.describe_head())
        return learner

    def _say(self, remark: str | None) -> None:
        if remark and remark not in self._said:
            self._said.add(remark)
            say(remark)


def _scored_alike(examples: Examples, names: Sequence[str], labels: Sequence[str]) -> bool:
    try:
        first, second = (match_labels(examples, each).class_of_output for each in (names, labels))
    except InputError:
        return False
    return np.array_equal(first, second)
