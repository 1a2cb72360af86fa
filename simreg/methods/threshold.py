"""The baseline with its threshold moved. It learns nothing, and is the rival that training must beat."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from simreg.methods.base import Method
from simreg.methods.repairs import MovedThreshold, Repair
from simreg.verdict import thresholds
from simreg.verdict.goal import HARMS, USUAL_MAX_LOSS

if TYPE_CHECKING:
    from simreg.support.settings import Train
    from simreg.training.stages.stage import Context, Stage
    from simreg.training.stages.task import Task
    from simreg.verdict.answers import Evaluation


class Threshold(Method):
    needs_bias: ClassVar[bool] = False
    is_multi_label: ClassVar[bool] = True
    has_loss: ClassVar[bool] = False
    default_max_loss: ClassVar[float | None] = USUAL_MAX_LOSS

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return []

    def repairs(self, context: Context, trained: str | None, choosing: Evaluation | None) -> list[Repair]:
        from simreg.models.last_layer import output_bias

        assert choosing is not None
        goal, baseline = context.goal, context.trained["baseline"]
        output_bias(baseline.spec)
        if goal.false_positive_rate is not None:
            # That sets every candidate's threshold, and the baseline's.
            return []
        if goal.metric in HARMS:
            moves = [goal.offsets(choosing)[1]]
        elif context.task.is_multi_label:
            units = zip(np.eye(len(choosing.outputs)), choosing.outputs, strict=True)
            moves = [
                unit * (yes - no) for unit, rows in units for no, yes in thresholds.directions(rows.before)
            ]
        else:
            moves = thresholds.directions(choosing.whole.before)
        return [MovedThreshold(baseline, each) for each in moves]
