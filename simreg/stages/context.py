"""What a run knows so far, as methods and bias kinds are shown it. Nothing in it trains a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from simreg.console import say
from simreg.data.labels import match_labels
from simreg.settings import Train
from simreg.stages.split import Split
from simreg.verdict.goal import Goal

if TYPE_CHECKING:
    from simreg.stages.task import Task
    from simreg.stages.trained import Trained


@dataclass(frozen=True)
class Context:
    task: Task
    settings: Train
    trained: Mapping[str, Trained]
    goal: Goal = field(default_factory=Goal)
    known_split: Split | None = None
    # The bias model's logits on the evaluation sets, by name.
    bias_logits: Mapping[str, np.ndarray] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def bias_model(self) -> Trained | None:
        return self.trained.get("bias")

    @property
    def split(self) -> Split:
        """The bias model's verdict on each training row. It needs `needs_bias`."""
        assert self.known_split is not None
        return self.known_split

    @cached_property
    def conflicting(self) -> dict[str, np.ndarray]:
        """The rows of each evaluation set that the bias model gets wrong."""
        matches = {
            name: match_labels(self.task.data.evals[name], self.task.labels) for name in self.bias_logits
        }
        return {
            name: each.predicted_ids(self.bias_logits[name]) != each.gold_ids
            for name, each in matches.items()
        }

    def logits(self, stage: str) -> np.ndarray:
        """Those of a stage that this one `needs`, for each training row."""
        return self.trained[stage].logits(self.task.data.train)

    def warn(self, message: str) -> None:
        """Say it now, and again in the verdict."""
        say(f"warning: {message}")
        self.warnings.append(message)
