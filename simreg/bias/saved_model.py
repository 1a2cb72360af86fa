"""The user's own bias model, trained already."""

from __future__ import annotations

from typing import TYPE_CHECKING

from simreg.bias.base import Bias
from simreg.settings import Train
from simreg.stages.stage import Stage

if TYPE_CHECKING:
    from simreg.models.transformer import TransformerLearner
    from simreg.stages.task import Task


class SavedModel(Bias):
    model: str
    field: str | None = None

    def check(self, task: Task) -> None:
        self.learner(task).feed(task.data.train)

    def learner(self, task: Task) -> TransformerLearner:
        return task.classifier(self.model, [task.data.train.field_role(self.field)] if self.field else None)

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return [Stage.of_classifier("bias", self.learner(task))]
