"""Training on the training set together with rows in which the shortcut does not hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from simreg.data.source import DataSource
from simreg.methods.base import Method
from simreg.support.settings import Train
from simreg.training.plan import Plan
from simreg.training.stages.stage import Stage

if TYPE_CHECKING:
    from simreg.training.stages.task import Task

_MOST_OF_A_BATCH = 0.25


class CleanRows(Method):
    """The rows are the user's own."""

    data: DataSource

    needs_bias: ClassVar[bool] = False
    is_multi_label: ClassVar[bool] = True
    has_loss: ClassVar[bool] = False

    def declare(self, task: Task, train: Train) -> list[Stage]:
        from simreg.training.stages.task import read_more_rows, with_more_rows

        clean = read_more_rows(task, self.data)
        both, odds = with_more_rows(task, task.data.train, clean), None
        if train.max_steps and (seen := train.max_steps * train.batch_size) < len(both):
            # Training is too short for every row, and the clean ones are what it is for.
            share = max(min(len(clean) / seen, _MOST_OF_A_BATCH), len(clean) / len(both))
            odds = np.repeat(
                [(1 - share) / len(task.data.train), share / len(clean)], [len(task.data.train), len(clean)]
            )
        return [Stage("main", Plan(sampling=odds), examples=both)]
