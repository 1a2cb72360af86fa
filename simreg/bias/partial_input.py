"""A model that sees one text of the pair: whatever it solves needs no comparison of the two."""

from __future__ import annotations

from typing import TYPE_CHECKING

from simreg.bias.base import TrainedBias, require_pairs
from simreg.settings import ModelSource

if TYPE_CHECKING:
    from simreg.models.learner import Learner
    from simreg.stages.task import Task


class PartialInput(TrainedBias):
    field: str | None = None
    model: ModelSource | None = None

    def learner(self, task: Task) -> Learner:
        require_pairs(task, self.kind)
        return task.learner(self.model).for_training(task.labels, [task.data.train.field_role(self.field)])
