"""What every method shares. A subclass's fields are its recipe keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import ValidationInfo

from simreg.bias.base import Bias
from simreg.errors import InputError
from simreg.methods.choosing import within_goal
from simreg.methods.evidence import Evidence
from simreg.methods.repairs import Blend
from simreg.plugins import build_named
from simreg.settings import FREE_KEYS, Settings, Train
from simreg.stages.stage import Stage
from simreg.storage.layout import UNBLENDED
from simreg.training.plan import Plan

if TYPE_CHECKING:
    from simreg.stages.task import Task

SHIPPED = {
    "auto": "simreg.methods.auto:Auto",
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
    "clean-rows": "simreg.methods.clean_rows:CleanRows",
    "none": "simreg.methods.none:NoDebiasing",
}


class Method(Settings):
    name: str

    needs_bias: ClassVar[bool] = True
    needs_groups: ClassVar[bool] = False
    balances_classes: ClassVar[bool] = False
    default_max_loss: ClassVar[float | None] = None

    @property
    def parts(self) -> list[Method]:
        """The methods whose losses it trains with."""
        return [self]

    @property
    def uses_bias(self) -> bool:
        return any(each.needs_bias if each is self else each.uses_bias for each in self.parts)

    @property
    def uses_groups(self) -> bool:
        return any(each.needs_groups for each in self.parts)

    @property
    def takes_second_derivative(self) -> bool:
        return any(each.takes_second_derivative for each in self.parts if each is not self)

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

    def keyed(self, stages: Sequence[Stage], bias_stages: Sequence[str]) -> list[Stage]:
        """Its declared stages, each of which depends on its settings and on the bias model too."""
        if not stages or stages[-1].name != "main":
            raise InputError(f"The last stage of the method '{self.name}' must be called 'main'.")
        keys = self.model_dump(mode="json", exclude=FREE_KEYS, exclude_defaults=True)
        needs = bias_stages if self.uses_bias else ()
        return [
            replace(stage, needs=(*needs, *stage.needs), depends_on=[stage.name, keys, stage.depends_on])
            for stage in stages
        ]

    def with_choice(self, stages: list[Stage]) -> list[Stage]:
        """Its stages where `max_loss` or a false-positive rate leaves something to choose."""
        choice = Stage("main", needs=("baseline", UNBLENDED), assemble=partial(within_goal, _blend))
        return [*stages[:-1], replace(stages[-1], name=UNBLENDED), choice]


def _blend(evidence: Evidence) -> Blend:
    return Blend(evidence.baseline(), evidence.trained[UNBLENDED])


def build_method(value: Any, info: ValidationInfo) -> Method | None:
    return build_named(value, "name", "simreg", SHIPPED, Method, info)
