"""Just train twice (Liu et al., 2021): the rows that a briefly trained model gets wrong count for more."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field

from simreg.data.scoring import recalls
from simreg.methods import Evidence, Method, Plan, Stage
from simreg.settings import Train, TrainOverrides

if TYPE_CHECKING:
    from simreg.stages.task import Task


class JustTrainTwice(Method):
    upweight: float = Field(2.0, ge=1)
    train: TrainOverrides = Field(default_factory=dict)

    needs_bias: ClassVar[bool] = False

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return [Stage("first", train={"epochs": 1} | self.train), Stage("main", self.plan, needs=("first",))]

    def plan(self, evidence: Evidence) -> Plan:
        task = evidence.task
        wrong = evidence.logits("first").argmax(axis=1) != task.gold
        by_class = evidence.settings.balance != "none"
        errors = np.mean(recalls(wrong, task.gold) if by_class else wrong)
        if errors * self.upweight > 1 - errors:
            evidence.warn(
                f"jtt's first model errs on {errors:.0%} of the rows, which now outweigh the others, so the "
                "main model may learn its opposite. Lower method.upweight, or raise method.train.epochs."
            )
        return Plan(weights=np.where(wrong, self.upweight, 1.0))
