"""What a run knows when a method plans its stages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np

from simreg.bias.split import Split
from simreg.console import say
from simreg.data.labels import match_labels
from simreg.verdict.goal import Goal

if TYPE_CHECKING:
    from simreg.bias.base import Bias
    from simreg.settings import Train
    from simreg.stages.runner import Runner
    from simreg.stages.task import Task
    from simreg.stages.trained import Trained


@dataclass(frozen=True)
class Evidence:
    """A method's view of the run, for reading. `stages` and `baseline` can also train, as released."""

    # The runner itself, for plug-ins that train their own models, and for `auto`.
    stages: Runner
    bias_model: Trained | None = None
    # `known_split`, under the name that it was released with.
    found: Split | None = None
    warnings: list[str] = field(default_factory=list)
    # The bias model's logits on the evaluation sets, by name.
    bias_logits: Mapping[str, np.ndarray] = field(default_factory=dict)
    bias: Bias | None = None
    goal: Goal = field(default_factory=Goal)

    @property
    def task(self) -> Task:
        return self.stages.task

    @property
    def settings(self) -> Train:
        return self.stages.settings

    @property
    def trained(self) -> Mapping[str, Trained]:
        return MappingProxyType(self.stages.trained)

    @property
    def known_split(self) -> Split | None:
        return self.found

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

    def baseline(self) -> Trained:
        return self.trained.get("baseline") or self.stages.train("baseline")

    def logits(self, stage: str) -> np.ndarray:
        """Those of a stage that this one `needs`, for each training row."""
        return self.trained[stage].logits(self.task.data.train)

    def warn(self, message: str) -> None:
        """Say it now, and again in the verdict."""
        say(f"warning: {message}")
        self.warnings.append(message)
