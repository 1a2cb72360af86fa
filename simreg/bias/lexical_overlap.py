"""A small MLP that sees only how far the words of the two texts overlap."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from simreg.bias.base import TrainedBias, require_pairs

if TYPE_CHECKING:
    from simreg.models.learner import Learner
    from simreg.stages.task import Task


class LexicalOverlap(TrainedBias):
    # A Transformer's learning rate would leave the MLP where it started.
    train_defaults: ClassVar[dict[str, Any]] = {"lr": 0.01}

    def learner(self, task: Task) -> Learner:
        from simreg.bias.overlap_network import OverlapLearner

        require_pairs(task, self.kind)
        return OverlapLearner(task.model)
