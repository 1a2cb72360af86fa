"""The user's own bias model, trained already."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from simreg.bias.base import Bias
from simreg.data.names import label_key
from simreg.data.wording import listing
from simreg.errors import InputError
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
        found = task.model.open(self.model, task.data.train, task.max_length, task.model.allow_code)
        if sorted(map(label_key, found.labels)) != sorted(map(label_key, task.labels)):
            raise InputError(
                f"The bias model {self.model} has the labels {listing(found.labels)}, and the training set "
                f"has {listing(task.labels)}. Name them alike in its config.json, or with data.train.labels."
            )
        fields = found.fields if self.field is None else [task.data.train.field_role(self.field)]
        return found.for_training(found.labels, fields)

    def declare(self, task: Task, train: Train) -> list[Stage]:
        """A copy whose outputs are in the run's order of labels."""
        found = self.learner(task)
        own = [label_key(label) for label in found.labels]
        order = [own.index(label_key(label)) for label in task.labels]
        learner = found.for_training(task.labels, found.fields)

        def save(folder: Path) -> None:
            model = learner.build(None)
            head = [each for each in model.modules() if getattr(each, "out_features", 0) == len(order)][-1]
            for parameter in head.parameters():
                parameter.data = parameter.data[order]
            learner.save(model, model.state_dict(), folder)

        return [Stage("bias", model=learner, assemble=lambda _: Assembly(learner.identity(), save))]
