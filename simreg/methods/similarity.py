"""SimReg: move representations, or their gradients, toward an unbiased guide or away from the bias model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, SerializeAsAny, ValidationInfo, field_validator

from simreg.bias.base import Bias
from simreg.errors import InputError
from simreg.methods.base import Evidence, Method, build_method
from simreg.regularizer.layers import default_layers
from simreg.regularizer.network import resolve_number
from simreg.settings import ModelSource, Settings, TrainOverrides
from simreg.training.plan import Plan, Regularization
from simreg.training.progress import say

if TYPE_CHECKING:
    from simreg.training.stages import Trained
    from simreg.training.task import Task

_GIB = 2**30


class GuideSettings(Settings):
    model: ModelSource | None = None
    train: TrainOverrides = Field(default_factory=dict)


class SimReg(Method):
    target: Literal["representations", "gradients"] = "representations"
    direction: Literal["toward", "away"] = "toward"
    weight: NonNegativeFloat | Literal["auto"] = 10.0
    measure: Literal["coscor", "cka"] = "coscor"
    layers: Annotated[list[int | tuple[int, int]], Field(min_length=1)] | None = None
    tokens: Literal["all", "cls", "mean"] = "all"
    apply_to: Literal["biased", "all"] = "biased"
    backend: Literal["auto", "triton", "torch", "reference"] = "auto"
    cache_gib: NonNegativeFloat = 1.0
    guide: GuideSettings = GuideSettings()
    combine: SerializeAsAny[Method] | None = None

    @field_validator("combine", mode="before")
    @classmethod
    def _build_combined(cls, value: Any, info: ValidationInfo) -> Method | None:
        method = build_method(value, info)
        if isinstance(method, SimReg):
            raise ValueError("simreg combines with an output-space method, such as poe, and not with itself")
        return method

    def check(self, task: Task, bias: Bias | None) -> None:
        assert bias is not None
        guide = task.learner(self.guide.model) if self.direction == "toward" else bias.learner(task)
        if guide is None:
            raise InputError(
                f"method.direction: away needs the bias model's layers, and bias.kind: {bias.kind} has none. "
                "Use toward."
            )
        self._layer_pairs(task, guide)
        if self.combine:
            self.combine.check(task, bias)

    def plan(self, evidence: Evidence) -> Plan:
        task, biased = evidence.stages.task, evidence.split.biased
        if self.apply_to == "biased" and not biased.any():
            raise InputError(_no_biased_rows(evidence))
        guide = self._unbiased_guide(evidence) if self.direction == "toward" else evidence.bias_model
        assert guide is not None
        same_inputs = task.model.reads_like(guide.learner)
        regularization = Regularization(
            guide=guide.load,
            guide_feed=None if same_inputs else guide.learner.feed(task.data.train),
            rows=biased if self.apply_to == "biased" else np.ones_like(biased),
            weight=None if self.weight == "auto" else self.weight,
            options={
                **self.model_dump(include={"target", "direction", "measure", "backend"}),
                "layers": self._layer_pairs(task, guide.learner),
                "tokens": self._tokens(guide, same_inputs),
                "cache_bytes": int(self.cache_gib * _GIB),
            },
        )
        return replace(self.combine.plan(evidence) if self.combine else Plan(), regularization=regularization)

    def _unbiased_guide(self, evidence: Evidence) -> Trained:
        stages, split = evidence.stages, evidence.split
        learner, clean = stages.task.learner(self.guide.model), stages.task.data.clean_train
        if clean is not None:
            return stages.train("guide", learner, Plan(train=self.guide.train), clean)
        if split.biased.all():
            raise InputError(
                f"All {len(split.gold):,} training rows are biased at bias.threshold {split.threshold:.3g}, "
                "which leaves none for the guide. Raise bias.threshold, set bias.folds: 5 so that the bias "
                "model cannot recite its training set, or use method.direction: away."
            )
        return stages.train("guide", learner, Plan(rows=~split.biased, train=self.guide.train))

    def _tokens(self, guide: Trained, same_inputs: bool) -> str:
        if same_inputs or self.tokens != "all":
            return self.tokens
        say(f"main: the {guide.name} model reads other tokens, so one mean row per example is compared")
        return "mean"

    def _layer_pairs(self, task: Task, guide: Any) -> list[tuple[int, int | str]]:
        """A guide that is no Transformer numbers its hidden layers from 1; layer 0 is its first too."""
        names = getattr(guide, "hidden_layers", None)
        depth, guide_depth = task.model.depth, len(names) if names else guide.depth
        layers = self.layers or default_layers(self.target, self.direction, depth, guide_depth)
        pairs: list[tuple[int, int | str]] = []
        for entry in layers:
            own, other = (entry, entry) if isinstance(entry, int) else entry
            try:
                own, other = resolve_number(own, depth, "model"), resolve_number(other, guide_depth, "guide")
            except InputError as error:
                raise InputError(f"method.layers: {error}") from None
            pairs.append((own, names[max(other - 1, 0)] if names else other))
        return pairs


def _no_biased_rows(evidence: Evidence) -> str:
    split = evidence.split
    return (
        f"No training row is biased at bias.threshold {split.threshold:.3g}: the bias model is right on "
        f"{split.correct.mean():.0%} of them, with confidence up to {split.probabilities.max():.3g}. Lower "
        "bias.threshold, train the bias model longer (bias.train.epochs), or choose another bias.kind."
    )
