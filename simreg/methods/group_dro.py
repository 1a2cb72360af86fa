"""GroupDRO (Sagawa et al., 2020): minimise Σ q_g · loss_g, where q shifts to the groups with a high loss."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field
from scipy.special import softmax

from simreg.methods import Method, Plan, Stage
from simreg.settings import Train

if TYPE_CHECKING:
    from simreg.stages.task import Task


class GroupDro(Method):
    eta: float = Field(0.1, ge=0)

    needs_groups: ClassVar[bool] = True
    balances_classes: ClassVar[bool] = True

    def declare(self, task: Task, train: Train) -> list[Stage]:
        groups = task.data.groups(task.data.train)
        state = GroupWeights(groups.ids, len(groups.counts), self.eta)
        # Batches are drawn evenly from the groups, as published, so that a small one has a loss in each.
        return [Stage("main", Plan(state=state, sampling=1 / groups.counts[groups.ids]))]


@dataclass(frozen=True)
class GroupWeights:
    """The state is log q, up to a constant. A step uses the q of the steps before it, so one pass does."""

    ids: np.ndarray
    count: int
    eta: float

    @property
    def initial(self) -> np.ndarray:
        return np.zeros(self.count)

    def weights(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        ids = self.ids[rows]
        return softmax(values)[ids] * len(rows) / np.bincount(ids)[ids]

    def updated(self, values: np.ndarray, rows: np.ndarray, losses: np.ndarray) -> np.ndarray:
        ids = self.ids[rows]
        return values + self.eta * np.bincount(ids, losses / np.bincount(ids)[ids], self.count)
