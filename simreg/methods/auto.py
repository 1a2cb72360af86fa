"""`auto`: try the methods that suit the shortcut, and keep the one model that does best within `max_loss`."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from simreg.bias.base import Bias
from simreg.methods.base import Method, build_method
from simreg.methods.consistency import Consistency, EditedRows, SharedEmbedding
from simreg.methods.made_rows import MadeRows
from simreg.methods.more_rows import CleanRows
from simreg.methods.output_losses import ProductOfExperts
from simreg.methods.reweighting import GroupDro, Reweight
from simreg.methods.similarity import GuideSettings, SimReg
from simreg.methods.subtract import Subtract
from simreg.methods.threshold import Threshold
from simreg.verdict.goal import USUAL_MAX_LOSS


class Auto(Method):
    candidates: Annotated[list[SerializeAsAny[Method]], Field(min_length=1)] | None = None
    # For the usual list: SimReg's guide, and with `data` the user's clean rows.
    guide: GuideSettings = GuideSettings()

    default_max_loss: ClassVar[float | None] = USUAL_MAX_LOSS
    is_contest: ClassVar[bool] = True
    has_loss: ClassVar[bool] = False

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

    @property
    def contestants(self) -> list[Method]:
        return [each.among_rivals() for each in self.candidates or ()]

    def suited_to(self, bias: Bias | None) -> Method:
        listed = self.candidates or self._usual_candidates(bias)
        return self.model_copy(update={"candidates": [each.suited_to(bias) for each in listed]})

    def _usual_candidates(self, bias: Bias | None) -> list[Method]:
        """Cheap ones first."""
        if bias and not bias.needs_labels:
            return [
                SharedEmbedding(name="one-embedding"),
                Consistency(name="consistency"),
                SimReg(name="simreg"),
                EditedRows(name="edited-rows"),
            ]
        threshold = Threshold(name="threshold")
        rows: list[Method] = [CleanRows(name="clean-rows", data=self.guide.data)] if self.guide.data else []
        if bias is None:
            return [threshold, *rows, SimReg(name="simreg", guide=self.guide)]
        if bias.kind == "lexical-overlap":
            rows.append(MadeRows(name="made-rows"))
        if bias.kind == "words":
            rows.append(EditedRows(name="edited-rows"))
        guide = self.guide.model_copy(update={"data": None})
        weights = GroupDro(name="group-dro") if bias.is_named else Reweight(name="reweight")
        simreg = SimReg(name="simreg", guide=guide, weight=10.0 if bias.is_named else "auto")
        return [threshold, Subtract(name="subtract"), *rows, ProductOfExperts(name="poe"), weights, simreg]
