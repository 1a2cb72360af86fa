"""Phrase reweighting (Schuster et al., 2019): weights under which no phrase gives a label away."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field, PositiveInt

from simreg.audit.reweight import learn_weights
from simreg.bias.base import Bias
from simreg.methods.base import Evidence, Method
from simreg.training.plan import Plan

if TYPE_CHECKING:
    from simreg.stages.task import Task


class PhraseReweight(Method):
    field: str | None = None
    ngrams: tuple[PositiveInt, ...] = Field((2,), min_length=1)

    needs_bias: ClassVar[bool] = False

    def check(self, task: Task, bias: Bias | None) -> None:
        task.data.train.field_role(self.field)

    def plan(self, evidence: Evidence) -> Plan:
        found = learn_weights(evidence.task.data.train, field=self.field, ngrams=self.ngrams)
        return Plan(weights=found.factors)
