"""Just train twice (Liu et al., 2021): the rows that a briefly trained model gets wrong count for more."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field

from simreg.methods import Evidence, Method, Plan, Stage
from simreg.settings import Train, TrainOverrides

if TYPE_CHECKING:
    from simreg.stages.task import Task


class JustTrainTwice(Method):
    upweight: float = Field(5.0, ge=1)
    train: TrainOverrides = Field(default_factory=dict)

    needs_bias: ClassVar[bool] = False

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return [Stage("first", train={"epochs": 1} | self.train), Stage("main", self.plan, needs=("first",))]

    def plan(self, evidence: Evidence) -> Plan:
        wrong = evidence.logits("first").argmax(axis=1) != evidence.stages.task.gold
        return Plan(weights=np.where(wrong, self.upweight, 1.0))
