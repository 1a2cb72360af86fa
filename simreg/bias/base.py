"""What every kind of bias model shares. A subclass's fields are its recipe keys."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.special import softmax

from simreg.console import say
from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.settings import Settings, Train, TrainOverrides
from simreg.stages.stage import Stage
from simreg.training.plan import Plan

if TYPE_CHECKING:
    from simreg.models.learner import Learner
    from simreg.stages.runner import Runner
    from simreg.stages.task import Data, Task
    from simreg.stages.trained import Trained

SHIPPED = {
    "synthetic": "simreg.bias.synthetic:Synthetic",
    "partial-input": "simreg.bias.partial_input:PartialInput",
    "lexical-overlap": "simreg.bias.lexical_overlap:LexicalOverlap",
    "weak-model": "simreg.bias.weak_model:WeakModel",
    "saved-model": "simreg.bias.saved_model:SavedModel",
    "words": "simreg.bias.named:Words",
    "swaps": "simreg.bias.swaps:SwappedWords",
    "column": "simreg.bias.named:Column",
    "probabilities": "simreg.bias.probabilities:Probabilities",
}


class Bias(Settings):
    """The least that a kind must do is to give `probabilities`."""

    kind: str
    threshold: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = "auto"

    # Whether `prepare` gives the data its groups.
    is_named: ClassVar[bool] = False
    # Whether `probabilities` can answer for rows without labels. Where a kind does not say, it is tried.
    can_predict: ClassVar[bool | None] = None

    def prepare(self, data: Data) -> Data:
        """The data as the run is to see it, such as with its groups or with planted tokens."""
        return data

    def plant(self, data: Data) -> Data:
        """The released name of `prepare`. A run calls this one, so that a kind may define either."""
        return self.prepare(data)

    def check(self, task: Task) -> None:
        """Raise InputError for anything that would fail later. It runs before any training."""

    def outside_inputs(self, task: Task) -> Any:
        """JSON or arrays for the user's own files that it reads. A change makes a finished run stale."""
        return None

    def learner(self, task: Task) -> Learner | None:
        """The network behind the probabilities, if there is one."""
        return None

    def rows_of_shortcut(self, task: Task, count: int, random: np.random.Generator) -> Examples | None:
        """Made-up rows in which the shortcut is at its strongest. Their labels mean nothing."""
        return None

    def declare(self, task: Task, train: Train) -> list[Stage]:
        """The models that it needs. One called "bias" is scored, and is the guide for `away`."""
        return []

    def fit(self, stages: Runner) -> Trained | None:
        """That model. A kind that declares none may train one here."""
        return stages.trained.get("bias")

    def probabilities(self, stages: Runner, model: Trained | None) -> np.ndarray:
        """(training rows, classes), in the order of `stages.task.labels`."""
        if model is None:
            raise InputError(f"The bias kind '{self.kind}' must define `probabilities` or `fit`.")
        return softmax(model.logits(stages.task.data.train).astype(np.float64), axis=1)

    def eval_logits(self, stages: Runner, model: Trained | None, name: str) -> np.ndarray | None:
        """Its scores on an evaluation set, which cut that set into a bias-aligned and a conflicting part."""
        task, examples = stages.task, stages.task.data.evals[name]
        if model is not None:
            return model.logits(examples)
        if self.can_predict is False:
            return None
        # `probabilities` is shown the set in the training set's place. Without labels, and at another
        # length, so that a kind which fits to its rows or reads their answers from a file cannot reply.
        count = len(examples)
        rows = np.arange(count + (count == len(task.data.train))) % count
        table = examples.arrow.take(rows).drop_columns("label")
        shown = Examples.from_arrow(table, examples.name, examples.fields, (), examples.groups)
        view = replace(stages, task=replace(task, data=replace(task.data, train=shown)), is_dry=True)
        try:
            found = np.reshape(self.probabilities(view, None), (len(rows), len(task.labels)))
        except Exception:
            if self.can_predict:
                raise
            say(f"note: {self.kind} defines no eval_logits, so {name} has no bias-conflicting part.")
            return None
        return np.log(found[:count].astype(np.float64).clip(min=np.finfo(float).tiny))


class TrainedBias(Bias):
    """A bias model that the run trains."""

    folds: int = Field(1, ge=1, le=20)
    train: TrainOverrides = Field(default_factory=dict)

    # Settings that suit this kind better than the recipe's `train`; its own `train` still wins.
    train_defaults: ClassVar[dict[str, Any]] = {}

    def rows(self, task: Task, seed: int) -> np.ndarray:
        return np.ones(len(task.data.train), dtype=bool)

    def declare(self, task: Task, train: Train) -> list[Stage]:
        rows, learner = self.rows(task, train.seed), self.learner(task)
        parts = {"bias": rows}
        if self.folds > 1:
            fold_of = self.assign_folds(task, train.seed)
            parts |= {f"bias-fold-{fold + 1}": rows & (fold_of != fold) for fold in range(self.folds)}
        return [
            Stage(
                name, Plan(None if own.all() else own), train=self.train_defaults | self.train, model=learner
            )
            for name, own in parts.items()
        ]

    def probabilities(self, stages: Runner, model: Trained | None) -> np.ndarray:
        if self.folds == 1:
            return super().probabilities(stages, model)
        train = stages.task.data.train
        fold_of = self.assign_folds(stages.task, stages.settings.seed)
        logits = np.empty((len(train), len(stages.task.labels)))
        for fold in np.unique(fold_of):
            judge = stages.trained[f"bias-fold-{fold + 1}"]
            logits[fold_of == fold] = judge.logits(train, np.flatnonzero(fold_of == fold))
        return softmax(logits, axis=1)

    def assign_folds(self, task: Task, seed: int) -> np.ndarray:
        """Rows that the bias model cannot tell apart share a fold, or it would judge a text that it saw."""
        train = task.data.train
        fields = getattr(self.learner(task), "fields", task.model.fields)
        codes = [
            train.column(field).dictionary_encode().combine_chunks().indices.to_numpy() for field in fields
        ]
        _, group_of = np.unique(np.stack(codes, axis=1), axis=0, return_inverse=True)
        groups = group_of.max() + 1
        if groups < self.folds:
            raise InputError(
                f"bias.folds is {self.folds}, but the bias model sees only {groups} different texts."
            )
        return np.random.default_rng(seed).permutation(groups)[group_of] % self.folds


def require_pairs(task: Task, kind: str) -> None:
    if len(task.data.train.fields) < 2:
        raise InputError(
            f"bias.kind: {kind} needs two texts per row, and {task.data.train.name} has one. Use weak-model, "
            "or name both with `columns: {first: A, second: B}`."
        )
