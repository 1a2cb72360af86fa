"""The user's own bias model, trained already."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from simreg.bias.base import Bias
from simreg.settings import Train
from simreg.stages.stage import Assembly, Stage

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
        """A copy whose outputs are in the run's order of labels."""
        learner = self.learner(task)

        def save(folder: Path) -> None:
            model = learner.build(None)
            learner.save(model, model.state_dict(), folder)

        return [Stage("bias", model=learner, assemble=lambda _: Assembly(learner.identity(), save))]
