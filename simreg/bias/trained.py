"""Bias models that are Transformers: trained by the run on less than the task needs, or by the user."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.special import softmax

from simreg.bias.base import Bias
from simreg.errors import InputError
from simreg.support.settings import ModelSource, Train, TrainOverrides
from simreg.training.plan import Plan
from simreg.training.stages.stage import Stage

if TYPE_CHECKING:
    from simreg.models.spec import ModelSpec
    from simreg.models.transformer import TransformerSpec
    from simreg.training.stages.stage import Context
    from simreg.training.stages.task import Task
    from simreg.training.stages.trained import Trained

# A fraction of the rows. The loss of fewer than the least would stop it by chance.
_HELD_OUT, _LEAST_HELD_OUT, _MOST_HELD_OUT = 0.1, 50, 1000
_PATIENCE = 3


class TrainedBias(Bias):
    """A bias model that the run trains."""

    folds: int = Field(1, ge=1, le=20)
    train: TrainOverrides = Field(default_factory=dict)

    # Settings that suit this kind better than the recipe's `train`; its own `train` still wins.
    train_defaults: ClassVar[dict[str, Any]] = {}

    def rows(self, task: Task, seed: int) -> np.ndarray:
        return np.ones(len(task.data.train), dtype=bool)

    def declare(self, task: Task, train: Train) -> list[Stage]:
        rows, spec, keys = self.rows(task, train.seed), self.spec(task), self.train_defaults | self.train
        if self.folds > 1:
            fold_of = self.assign_folds(task, train.seed)
            parts = {f"bias-fold-{fold + 1}": rows & (fold_of != fold) for fold in range(self.folds)}
            plans = {name: Plan(own) for name, own in ({"bias": rows} | parts).items()}
        elif keys.get("patience", _PATIENCE) and (held_out := self._held_out(task, rows, train.seed)).any():
            plans = {"bias": Plan(rows & ~held_out, held_out=held_out)}
            # Our patience counts epochs. A few of the recipe's `eval_steps` could end it before it starts.
            keys = keys if train.patience else {"patience": _PATIENCE, "eval_steps": None} | keys
        else:
            plans = {"bias": Plan(rows)}
        return [Stage(name, plan, train=keys, model=spec) for name, plan in plans.items()]

    def _held_out(self, task: Task, rows: np.ndarray, seed: int) -> np.ndarray:
        """Rows on which it is stopped before it recites the others. It takes unused ones where it can."""
        count = min(int(_HELD_OUT * len(rows)), _MOST_HELD_OUT)
        if count < _LEAST_HELD_OUT:
            return np.zeros(len(rows), bool)
        text_of = self._text_of(task)
        order = np.random.default_rng(seed).permutation(text_of.max() + 1)
        order = order[np.argsort(np.bincount(text_of, rows)[order] > 0, kind="stable")]
        return np.isin(text_of, order[np.cumsum(np.bincount(text_of)[order]) <= count])

    def probabilities(self, context: Context, model: Trained | None) -> np.ndarray:
        if self.folds == 1:
            return super().probabilities(context, model)
        train = context.task.data.train
        fold_of = self.assign_folds(context.task, context.settings.seed)
        logits = np.empty((len(train), len(context.task.labels)))
        for fold in np.unique(fold_of):
            judge = context.trained[f"bias-fold-{fold + 1}"]
            logits[fold_of == fold] = judge.logits(train, np.flatnonzero(fold_of == fold))
        return softmax(context.task.by_class(logits), axis=-1)

    def assign_folds(self, task: Task, seed: int) -> np.ndarray:
        text_of = self._text_of(task)
        texts = text_of.max() + 1
        if texts < self.folds:
            raise InputError(
                f"bias.folds is {self.folds}, but the bias model sees only {texts} different texts."
            )
        return np.random.default_rng(seed).permutation(texts)[text_of] % self.folds

    def _text_of(self, task: Task) -> np.ndarray:
        """Rows that the bias model cannot tell apart stay together, or it would judge a text that it saw."""
        train = task.data.train
        fields = getattr(self.spec(task), "fields", task.model.fields)
        codes = [
            train.column(field).dictionary_encode().combine_chunks().indices.to_numpy() for field in fields
        ]
        return np.unique(np.stack(codes, axis=1), axis=0, return_inverse=True)[1]


def require_pairs(task: Task, kind: str) -> None:
    if len(task.data.train.fields) < 2:
        raise InputError(
            f"bias.kind: {kind} needs two texts per row, and {task.data.train.name} has one. Use weak-model, "
            "or name both with `columns: {first: A, second: B}`."
        )


class PartialInput(TrainedBias):
    """A model that sees one text of the pair: whatever it solves needs no comparison of the two."""

    field: str | None = None
    model: ModelSource | None = None

    is_multi_label: ClassVar[bool] = True

    def spec(self, task: Task) -> ModelSpec:
        require_pairs(task, self.kind)
        role = task.data.train.field_role(self.field)
        return task.spec(self.model).for_training(task.labels, [role], task.is_multi_label)


class WeakModel(TrainedBias):
    """A model too small or too briefly trained to learn more than shortcuts, for an unnamed bias."""

    model: ModelSource = "google/bert_uncased_L-2_H-128_A-2"
    sample: int | None = Field(None, ge=2)

    is_multi_label: ClassVar[bool] = True

    def spec(self, task: Task) -> ModelSpec:
        return task.spec(self.model)

    def rows(self, task: Task, seed: int) -> np.ndarray:
        count = len(task.data.train)
        return np.random.default_rng(seed).permutation(count) < (self.sample or count)


class SavedModel(Bias):
    """The user's own bias model, trained already."""

    model: str
    field: str | None = None

    is_multi_label: ClassVar[bool] = True

    def check(self, task: Task) -> None:
        self.spec(task).collator(task.data.train)

    def spec(self, task: Task) -> TransformerSpec:
        return task.classifier(self.model, [task.data.train.field_role(self.field)] if self.field else None)

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return [Stage.of_classifier("bias", self.spec(task))]
