"""What every method shares. A subclass's fields are its recipe keys."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import ValidationInfo

from simreg.bias.base import Bias
from simreg.bias.split import Split
from simreg.console import say
from simreg.plugins import build_named
from simreg.settings import Settings, Train
from simreg.stages.stage import Stage
from simreg.training.plan import Plan

if TYPE_CHECKING:
    from simreg.stages.runner import Runner
    from simreg.stages.task import Task
    from simreg.stages.trained import Trained

SHIPPED = {
    "simreg": "simreg.methods.similarity:SimReg",
    "poe": "simreg.methods.poe:ProductOfExperts",
    "subtract": "simreg.methods.subtract:Subtract",
    "confreg": "simreg.methods.confreg:ConfidenceRegularization",
    "forgettables": "simreg.methods.forgettables:Forgettables",
    "reweight": "simreg.methods.reweight:Reweight",
    "focal": "simreg.methods.focal:DebiasedFocal",
    "phrase-reweight": "simreg.methods.phrase_reweight:PhraseReweight",
    "group-dro": "simreg.methods.group_dro:GroupDro",
    "jtt": "simreg.methods.jtt:JustTrainTwice",
    "dfr": "simreg.methods.refit:DeepFeatureReweighting",
    "afr": "simreg.methods.refit:AutomaticFeatureReweighting",
    "none": "simreg.methods.none:NoDebiasing",
}


@dataclass(frozen=True)
class Evidence:
    """What a run knows when it plans its main model."""

    stages: Runner
    bias_model: Trained | None
    found: Split | None
    warnings: list[str] = field(default_factory=list)
    # The bias model's logits on the evaluation sets, by name.
    bias_logits: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def split(self) -> Split:
        """The bias model's verdict on each training row. It needs `needs_bias`."""
        assert self.found is not None
        return self.found

    def baseline(self) -> Trained:
        return self.stages.trained.get("baseline") or self.stages.train("baseline")

    def logits(self, stage: str) -> np.ndarray:
        """Those of a stage that this one `needs`, for each training row."""
        return self.stages.trained[stage].logits(self.stages.task.data.train)

    def warn(self, message: str) -> None:
        """Say it now, and again in the verdict."""
        say(f"warning: {message}")
        self.warnings.append(message)


class Method(Settings):
    name: str

    needs_bias: ClassVar[bool] = True
    needs_groups: ClassVar[bool] = False
    balances_classes: ClassVar[bool] = False

    @property
    def uses_bias(self) -> bool:
        return self.needs_bias

    @property
    def uses_groups(self) -> bool:
        return self.needs_groups

    def suited_to(self, bias: Bias | None) -> Method:
        """With the defaults that depend on the kind of bias."""
        return self

    def check(self, task: Task, bias: Bias | None) -> None:
        """Raise InputError for anything that would fail later. It runs before any training."""

    def declare(self, task: Task, train: Train) -> list[Stage]:
        """The models that it needs, in order. The last is "main". Any of them may need "baseline"."""
        return [Stage("main", self.plan)]

    def plan(self, evidence: Evidence) -> Plan:
        raise NotImplementedError(f"The method '{self.name}' must define `plan`.")


def build_method(value: Any, info: ValidationInfo) -> Method | None:
    return build_named(value, "name", "simreg", SHIPPED, Method, info)
