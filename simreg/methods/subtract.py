"""Take the bias model's log-probabilities off the baseline's. It trains no model of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from simreg.bias.base import Bias
from simreg.errors import InputError
from simreg.methods.base import Evidence, Method
from simreg.methods.choosing import within_goal
from simreg.settings import Train
from simreg.stages.stage import Assembly, Stage

if TYPE_CHECKING:
    from simreg.data.examples import Examples
    from simreg.stages.task import Task
    from simreg.stages.trained import Trained


class Subtract(Method):
    strength: float = Field(1.0, gt=0)

    def check(self, task: Task, bias: Bias | None) -> None:
        from simreg.bias.overlap_network import OverlapLearner
        from simreg.models.transformer import TransformerLearner

        assert bias is not None
        if not isinstance(bias.learner(task), TransformerLearner | OverlapLearner):
            raise InputError(
                f"method.name: subtract runs the bias model on every new text, and bias.kind: {bias.kind} "
                "has no model that it could save. Use poe, or auto, which folds it into the weights."
            )

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return [Stage("main", needs=("baseline",), assemble=self._whole)]

    def with_choice(self, stages: list[Stage]) -> list[Stage]:
        return [replace(stages[-1], assemble=partial(within_goal, self._repair))]

    def _repair(self, evidence: Evidence) -> Subtraction:
        return Subtraction(evidence.baseline(), evidence.trained["bias"], self.strength)

    def _whole(self, evidence: Evidence) -> Assembly:
        repair, sets = self._repair(evidence), evidence.task.data.evals.values()
        logits = {each.fingerprint: repair.logits(1.0, each, np.arange(len(each))) for each in sets}
        return Assembly([repair.identity(), 1.0], partial(repair.save, 1.0), logits)


@dataclass(frozen=True)
class Subtraction:
    baseline: Trained
    bias: Trained
    strength: float

    def identity(self) -> Any:
        return ["subtract", self.baseline.key, self.bias.key, self.strength]

    def logits(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        from simreg.bias.subtraction import subtracted

        baseline, bias = (each.logits(examples)[places] for each in (self.baseline, self.bias))
        return subtracted(baseline, bias, share * self.strength)

    def save(self, share: float, folder: Path) -> None:
        from simreg.bias.subtraction import save_subtraction

        save_subtraction(self.baseline, self.bias, share * self.strength, folder)
