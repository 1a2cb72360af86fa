"""Methods that train on the plain cross-entropy, with a weight for each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from simreg.bias.base import Bias
from simreg.data.scoring import recalls
from simreg.methods.base import Method
from simreg.support.settings import Train, TrainOverrides
from simreg.training.plan import Plan
from simreg.training.stages.stage import Context, Stage
from simreg_kernels.peers import send

if TYPE_CHECKING:
    from simreg.training.stages.task import Task


class NoDebiasing(Method):
    needs_bias: ClassVar[bool] = False
    is_multi_label: ClassVar[bool] = True

    def plan(self, context: Context) -> Plan:
        return Plan()


class Reweight(Method):
    """Clark et al., 2019: an example counts as much as the bias model doubts its label."""

    is_multi_label: ClassVar[bool] = True

    def plan(self, context: Context) -> Plan:
        return Plan(weights=1 - context.split.gold_probability)


class DebiasedFocal(Method):
    """Karimi Mahabadi et al., 2020: reweighting, sharpened by a power."""

    gamma: float = Field(2.0, ge=0)

    is_multi_label: ClassVar[bool] = True

    def plan(self, context: Context) -> Plan:
        return Plan(weights=(1 - context.split.gold_probability) ** self.gamma)


class PhraseReweight(Method):
    """Schuster et al., 2019: weights under which no phrase gives a label away."""

    field: str | None = None
    ngrams: tuple[PositiveInt, ...] = Field((2,), min_length=1)

    needs_bias: ClassVar[bool] = False

    def check(self, task: Task, bias: Bias | None) -> None:
        task.data.train.field_role(self.field)

    def plan(self, context: Context) -> Plan:
        from simreg.diagnosis.audit.reweight import learn_weights

        found = learn_weights(context.task.data.train, field=self.field, ngrams=self.ngrams)
        return Plan(weights=found.factors)


class JustTrainTwice(Method):
    """Liu et al., 2021: the rows that a briefly trained model gets wrong count for more."""

    upweight: float = Field(2.0, ge=1)
    train: TrainOverrides = Field(default_factory=dict)

    needs_bias: ClassVar[bool] = False
    is_multi_label: ClassVar[bool] = True

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return [Stage("first", train={"epochs": 1} | self.train), Stage("main", self.plan, needs=("first",))]

    def plan(self, context: Context) -> Plan:
        task = context.task
        wrong = context.logits("first").argmax(axis=-1) != task.gold
        by_class = context.settings.balance != "none"
        errors = np.mean(recalls(wrong.ravel(), task.gold.ravel()) if by_class else wrong)
        if errors * self.upweight > 1 - errors:
            context.warn(
                f"jtt's first model errs on {errors:.0%} of the rows, which now outweigh the others, so the "
                "main model may learn its opposite. Lower method.upweight, or raise method.train.epochs."
            )
        return Plan(weights=np.where(wrong, self.upweight, 1.0))


class GroupDro(Method):
    eta: float = Field(0.1, ge=0)

    needs_groups: ClassVar[bool] = True
    balances_classes: ClassVar[bool] = True

    def declare(self, task: Task, train: Train) -> list[Stage]:
        groups = task.data.groups(task.data.train)
        state = GroupWeights(groups.ids, len(groups.counts), self.eta)
        # Batches are drawn evenly from the groups, as published, so that a small one has a loss in each.
        return [Stage("main", Plan(state=state, sampling=1 / groups.counts[groups.ids]))]


@dataclass(frozen=True)
class GroupWeights:
    """The state is log q, up to a constant. A step uses the q of the steps before it, so one pass does."""

    ids: np.ndarray
    count: int
    eta: float

    @property
    def initial(self) -> np.ndarray:
        return np.zeros(self.count)

    def weights(self, values: Tensor, rows: np.ndarray) -> Tensor:
        return len(rows) * values.softmax(0) @ self._means(rows, values.device)

    def updated(self, values: Tensor, rows: np.ndarray, losses: Tensor) -> Tensor:
        return values + self.eta * self._means(rows, values.device) @ losses

    def _means(self, rows: np.ndarray, device: torch.device) -> Tensor:
        """The matrix that takes each group's mean. A GPU would scatter the sums in any order."""
        members = np.arange(self.count)[:, None] == self.ids[rows]
        return send(torch.from_numpy(members / members.sum(axis=1, keepdims=True).clip(min=1)), device)
