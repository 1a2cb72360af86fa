"""What every method shares. A subclass's fields are its recipe keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import ValidationInfo

from simreg.bias.base import Bias
from simreg.errors import InputError
from simreg.methods.repairs import Blend, Preview, Repair
from simreg.support.plugins import build_named, code_digest
from simreg.support.settings import FREE_KEYS, Settings, Train
from simreg.training.plan import Plan
from simreg.training.stages.stage import Context, Stage

if TYPE_CHECKING:
    from simreg.training.stages.task import Task
    from simreg.verdict.answers import Evaluation

SHIPPED = {
    "auto": "simreg.methods.auto:Auto",
    "simreg": "simreg.methods.similarity:SimReg",
    "poe": "simreg.methods.output_losses:ProductOfExperts",
    "subtract": "simreg.methods.subtract:Subtract",
    "confreg": "simreg.methods.output_losses:ConfidenceRegularization",
    "forgettables": "simreg.methods.forgettables:Forgettables",
    "reweight": "simreg.methods.reweighting:Reweight",
    "focal": "simreg.methods.reweighting:DebiasedFocal",
    "phrase-reweight": "simreg.methods.reweighting:PhraseReweight",
    "group-dro": "simreg.methods.reweighting:GroupDro",
    "jtt": "simreg.methods.reweighting:JustTrainTwice",
    "dfr": "simreg.methods.refit:DeepFeatureReweighting",
    "afr": "simreg.methods.refit:AutomaticFeatureReweighting",
    "clean-rows": "simreg.methods.more_rows:CleanRows",
    "made-rows": "simreg.methods.made_rows:MadeRows",
    "consistency": "simreg.methods.consistency:Consistency",
    "edited-rows": "simreg.methods.consistency:EditedRows",
    "one-embedding": "simreg.methods.consistency:SharedEmbedding",
    "threshold": "simreg.methods.threshold:Threshold",
    "none": "simreg.methods.reweighting:NoDebiasing",
}


class Inapplicable(InputError):
    """A method has nothing to work with in this data. Among other candidates it merely loses."""


class Method(Settings):
    name: str

    needs_bias: ClassVar[bool] = True
    needs_groups: ClassVar[bool] = False
    balances_classes: ClassVar[bool] = False
    default_max_loss: ClassVar[float | None] = None
    needs_labels: ClassVar[bool] = True
    # Whether it works output by output. Its plan's arrays may then have a second axis, for the outputs.
    is_multi_label: ClassVar[bool] = False
    # Whether it trains on the run's own rows by a loss, to which SimReg's term can be added.
    has_loss: ClassVar[bool] = True
    # Whether its contestants are other methods.
    is_contest: ClassVar[bool] = False
    # Made for one kind of shortcut, it needs no trial, and ends the contest if it clearly leads.
    is_specialist: ClassVar[bool] = False

    @property
    def parts(self) -> list[Method]:
        """The methods whose losses it trains with."""
        return [self]

    @property
    def contestants(self) -> list[Method]:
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

    def without_labels(self) -> Method:
        """Its form for a run that trains edits out."""
        if self.needs_labels:
            raise InputError(
                f"The method {self.name} needs labels. Use auto, consistency, simreg or one-embedding."
            )
        return self

    def among_rivals(self) -> Method:
        """Its form in a contest, which must end in one model."""
        return self

    def preview(self, context: Context) -> Preview | None:
        """For a method that declares its stages only once it has seen how far to go."""
        return None

    def suited_to(self, bias: Bias | None) -> Method:
        """With the defaults that depend on the kind of bias."""
        return self

    def check(self, task: Task, bias: Bias | None) -> None:
        """Raise InputError for anything that would fail later. It runs before any training."""

    def declare(self, task: Task, train: Train) -> list[Stage]:
        """The models that it needs, in order. The last is "main". Any of them may need "baseline"."""
        return [Stage("main", self.plan)]

    def plan(self, context: Context) -> Plan:
        raise NotImplementedError(f"The method '{self.name}' must define `plan`.")

    def repairs(self, context: Context, trained: str | None, choosing: Evaluation | None) -> list[Repair]:
        """What can be made of its last stage, if it has stages. `choosing` has the baseline's answers."""
        assert trained is not None
        return [Blend(context.trained["baseline"], context.trained[trained])]

    def keyed(self, stages: Sequence[Stage], bias_stages: Sequence[str]) -> list[Stage]:
        """Its declared stages, each of which depends on its settings, its code and the bias model too."""
        if (stages[-1].name != "main") if stages else type(self).repairs is Method.repairs:
            raise InputError(f"The last stage of the method '{self.name}' must be called 'main'.")
        keys = self.model_dump(mode="json", exclude=FREE_KEYS, exclude_defaults=True) | code_digest(
            *self.parts
        )
        needs = bias_stages if self.uses_bias else ()
        return [
            replace(stage, needs=(*needs, *stage.needs), depends_on=[stage.name, keys, stage.depends_on])
            for stage in stages
        ]


def build_method(value: Any, info: ValidationInfo) -> Method | None:
    return build_named(value, "name", "simreg", SHIPPED, Method, info)
