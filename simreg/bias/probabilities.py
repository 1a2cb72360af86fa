"""The user's own bias model, as files of its probabilities."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from simreg.bias.base import Bias
from simreg.bias.probability_file import read_probabilities
from simreg.errors import InputError, suggest

if TYPE_CHECKING:
    from simreg.stages.runner import Runner
    from simreg.stages.task import Task
    from simreg.stages.trained import Trained


class Probabilities(Bias):
    path: str = Field(min_length=1)
    # Files for evaluation sets, by name. With them a run can score the aligned and conflicting parts.
    eval: dict[str, str] = Field(default_factory=dict)

    def check(self, task: Task) -> None:
        for name in self.eval:
            if name not in task.data.evals:
                raise InputError(
                    f"bias.eval: no evaluation set is '{name}'. {suggest(name, task.data.evals)}"
                )
        self.outside_inputs(task)

    def outside_inputs(self, task: Task) -> list[np.ndarray]:
        files = [(self.path, task.data.train), *((path, task.data.evals[n]) for n, path in self.eval.items())]
        return [read_probabilities(path, examples, task.labels) for path, examples in files]

    def probabilities(self, stages: Runner, model: Trained | None) -> np.ndarray:
        return read_probabilities(self.path, stages.task.data.train, stages.task.labels)

    def eval_logits(self, stages: Runner, model: Trained | None, name: str) -> np.ndarray | None:
        if name not in self.eval:
            return None
        probabilities = read_probabilities(self.eval[name], stages.task.data.evals[name], stages.task.labels)
        return np.log(probabilities.clip(min=np.finfo(float).tiny))
