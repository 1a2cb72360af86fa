"""The data and the model of a run, read and checked."""

from dataclasses import dataclass, field

import numpy as np

from simreg.data.examples import ROLES, Examples
from simreg.data.labels import training_ids
from simreg.data.names import label_key
from simreg.models.transformer import TransformerLearner
from simreg.settings import NewModel


@dataclass(frozen=True)
class Data:
    train: Examples
    evals: dict[str, Examples]
    # The same training rows without the bias, where the bias was planted.
    clean_train: Examples | None = None
    # For an evaluation set, the names of its forms in which the bias is right and wrong by construction.
    counterparts: dict[str, tuple[str, str]] = field(default_factory=dict)

    def by_recipe_key(self) -> dict[str, Examples]:
        return {"data.train": self.train} | {f"data.eval.{name}": each for name, each in self.evals.items()}


@dataclass(frozen=True)
class Task:
    data: Data
    model: TransformerLearner
    max_length: int | None

    @classmethod
    def open(cls, data: Data, model: str | NewModel, max_length: int | None, allow_code: bool) -> "Task":
        found = TransformerLearner.open(model, data.train, max_length, allow_code)
        labels = data.train.label_names
        places = [label_key(label) for label in found.labels]
        if sorted(places) == sorted(label_key(label) for label in labels):
            # The model is a classifier for these labels already; its head keeps its meaning.
            labels = tuple(sorted(labels, key=lambda label: places.index(label_key(label))))
        return cls(data, found.for_training(labels, ROLES[: len(data.train.fields)]), max_length)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.model.labels

    @property
    def gold(self) -> np.ndarray:
        """Each training row's index into `labels`."""
        return self.gold_of(self.data.train)

    def gold_of(self, examples: Examples) -> np.ndarray:
        places = np.array([self.labels.index(name) for name in examples.label_names])
        return places[training_ids(examples)]

    def learner(self, model: str | NewModel | None) -> TransformerLearner:
        """Another model for the same labels and texts. None is the run's own."""
        if model is None:
            return self.model
        found = TransformerLearner.open(model, self.data.train, self.max_length, self.model.allow_code)
        return found.for_training(self.labels, self.model.fields).sharing_tokens_with(self.model)
