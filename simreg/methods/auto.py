"""`auto`: try the methods that suit the shortcut, and keep the one model that does best within `max_loss`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from simreg.bias.base import Bias
from simreg.bias.swaps import SwappedWords
from simreg.errors import InputError
from simreg.methods.base import Evidence, Method, build_method
from simreg.methods.clean_rows import CleanRows
from simreg.methods.group_dro import GroupDro
from simreg.methods.poe import ProductOfExperts
from simreg.methods.reweight import Reweight
from simreg.methods.similarity import GuideSettings, SimReg
from simreg.methods.subtract import Subtract
from simreg.settings import Train
from simreg.stages.stage import Assembly, Stage
from simreg.verdict.goal import USUAL_MAX_LOSS

if TYPE_CHECKING:
    from simreg.stages.task import Task


class Auto(Method):
    candidates: Annotated[list[SerializeAsAny[Method]], Field(min_length=1)] | None = None
    # For the usual list: SimReg's guide, and with `data` the user's clean rows.
    guide: GuideSettings = GuideSettings()

    default_max_loss: ClassVar[float | None] = USUAL_MAX_LOSS

    @field_validator("candidates", mode="before")
    @classmethod
    def _build_candidates(cls, value: Any, info: ValidationInfo) -> list[Method | None] | None:
        if value is None:
            return None
        methods = [
            build_method(each, info) for each in (value if isinstance(value, list | tuple) else [value])
        ]
        if any(isinstance(each, Auto) for each in methods):
            raise ValueError("auto cannot be its own candidate")
        return methods

    @property
    def parts(self) -> list[Method]:
        return [part for each in self.candidates or () for part in each.parts]

    def suited_to(self, bias: Bias | None) -> Method:
        if isinstance(bias, SwappedWords):
            return self
        listed = self.candidates or self._usual_candidates(bias)
        return self.model_copy(update={"candidates": [each.suited_to(bias) for each in listed]})

    def check(self, task: Task, bias: Bias | None) -> None:
        for candidate in self.candidates or ():
            # A folded subtraction needs no bias model that could be saved.
            if not isinstance(candidate, Subtract):
                candidate.check(task, bias)

    def declare(self, task: Task, train: Train) -> list[Stage]:
        declared = []
        for candidate in self.candidates or ():
            try:
                declared.append(candidate.declare(task, train))
            except InputError as error:
                raise InputError(f"The candidate {candidate.name}: {error}") from None

        def assemble(evidence: Evidence) -> Assembly:
            from simreg.methods.contest import Contest

            return Contest(evidence, list(zip(self.candidates or (), declared, strict=True))).run()

        return [Stage("main", needs=("baseline",), assemble=assemble, alternatives=declared)]

    def with_choice(self, stages: list[Stage]) -> list[Stage]:
        return stages

    def _usual_candidates(self, bias: Bias | None) -> list[Method]:
        """Cheap ones first."""
        clean: list[Method] = [CleanRows(name="clean-rows", data=self.guide.data)] if self.guide.data else []
        if bias is None:
            return [*clean, SimReg(name="simreg", guide=self.guide)]
        guide = self.guide.model_copy(update={"data": None})
        weights = GroupDro(name="group-dro") if bias.is_named else Reweight(name="reweight")
        simreg = SimReg(name="simreg", guide=guide, weight=10.0 if bias.is_named else "auto")
        return [Subtract(name="subtract"), *clean, ProductOfExperts(name="poe"), weights, simreg]
