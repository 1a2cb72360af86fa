"""A model too small or too briefly trained to learn more than shortcuts, for a bias that nobody has named."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from simreg.bias.base import TrainedBias
from simreg.settings import ModelSource

if TYPE_CHECKING:
    from simreg.models.learner import Learner
    from simreg.stages.task import Task


class WeakModel(TrainedBias):
    model: ModelSource = "google/bert_uncased_L-2_H-128_A-2"
    sample: int | None = Field(None, ge=2)

    def learner(self, task: Task) -> Learner:
        return task.learner(self.model)

    def rows(self, task: Task, seed: int) -> np.ndarray:
        count = len(task.data.train)
        return np.random.default_rng(seed).permutation(count) < (self.sample or count)
