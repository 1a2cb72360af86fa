"""Take the bias model's log-probabilities off the baseline's. It trains no model of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from simreg.bias.base import Bias
from simreg.errors import InputError
from simreg.methods.base import Method

if TYPE_CHECKING:
    from simreg.stages.task import Task


class Subtract(Method):
    strength: float = Field(1.0, gt=0)

    def check(self, task: Task, bias: Bias | None) -> None:
        from simreg.bias.overlap_network import OverlapLearner
        from simreg.models.transformer import TransformerLearner

        assert bias is not None
        if not isinstance(bias.learner(task), TransformerLearner | OverlapLearner):
            raise InputError(
                f"method.name: subtract runs the bias model on every new text, and bias.kind: {bias.kind} "
                "has no model that it could save. Use poe, which needs only the training rows' probabilities."
            )
