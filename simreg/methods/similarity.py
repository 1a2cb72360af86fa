"""SimReg: move representations, or their gradients, toward an unbiased guide or away from the bias model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, SerializeAsAny, ValidationInfo, field_validator
from scipy.special import softmax

from simreg.bias.base import Bias
from simreg.data.labels import match_labels
from simreg.data.source import DataSource
from simreg.errors import InputError
from simreg.methods.base import Method, build_method
from simreg.methods.consistency import Consistency
from simreg.step import default_layers, default_settings, resolve_number
from simreg.support.console import say
from simreg.support.settings import ModelSource, Settings, Train, TrainOverrides, development_set
from simreg.support.storage.layout import LOG_FILE, NOTES
from simreg.training.plan import GRADIENT_RATIO, Plan, Regularization
from simreg.training.stages.split import Split
from simreg.training.stages.stage import Context, Stage, plan_of
from simreg.verdict.intervals import Skill

if TYPE_CHECKING:
    from simreg.training.stages.task import Task
    from simreg.training.stages.trained import Trained

_GIB = 2**30
_MOST_ODDS = 20.0
_MOST_WEIGHT = 50.0

_NEAR_CHANCE = 0.03, 0.1
# With fewer held-out rows of the guide's own kind, the whole development set is used.
_LEAST_ROWS = 30
# A bias model this close to the baseline's accuracy has learnt the task, and not a shortcut.
_AS_GOOD = 0.05
_FEW_STEPS = 200


def _default(key: str) -> Any:
    return Field(
        default_factory=lambda known: default_settings(known.get("target"), known.get("direction"))[key]
    )


class GuideSettings(Settings):
    model: ModelSource | None = None
    train: TrainOverrides = Field(default_factory=dict)
    rows: Literal["unbiased", "weighted"] = "unbiased"
    # A clean set of the user's own, in place of the training rows.
    data: DataSource | None = None


class SimReg(Method):
    target: Literal["representations", "gradients"] = "representations"
    direction: Literal["toward", "away"] = "toward"
    weight: NonNegativeFloat | Literal["auto"] = _default("weight")
    measure: Literal["coscor", "cka"] = "coscor"
    layers: Annotated[list[int | tuple[int, int]], Field(min_length=1)] | None = _default("layers")
    tokens: Literal["all", "cls", "mean"] = _default("tokens")
    apply_to: Literal["biased", "all"] = "biased"
    backend: Literal["auto", "triton", "torch", "reference"] = "auto"
    cache_gib: NonNegativeFloat = 1.0
    guide: GuideSettings = GuideSettings()
    combine: SerializeAsAny[Method] | None = None

    is_multi_label: ClassVar[bool] = True

    @field_validator("combine", mode="before")
    @classmethod
    def _build_combined(cls, value: Any, info: ValidationInfo) -> Method | None:
        method = build_method(value, info)
        if isinstance(method, SimReg):
            raise ValueError("simreg combines with an output-space method, such as poe, and not with itself")
        if method and not method.has_loss:
            raise ValueError(f"{method.name} has no loss to combine with")
        return method

    @property
    def uses_bias(self) -> bool:
        has_own_guide = (self.direction, self.apply_to) == ("toward", "all") and self.guide.data is not None
        return not has_own_guide or bool(self.combine and self.combine.uses_bias)

    @property
    def parts(self) -> list[Method]:
        return [self, *(self.combine.parts if self.combine else ())]

    @property
    def takes_second_derivative(self) -> bool:
        return self.target == "gradients"

    def without_labels(self) -> Method:
        if self.model_dump() != SimReg(name=self.name).model_dump():
            raise InputError("Without labels, the method simreg takes no further keys.")
        return Consistency(name=self.name, similarity=True)

    def suited_to(self, bias: Bias | None) -> Method:
        """A named shortcut tilts every row a little and solves none, so no rows are singled out as biased."""
        is_named, changes = bool(bias and bias.is_named), dict[str, Any]()
        if is_named and "rows" not in self.guide.model_fields_set:
            changes["guide"] = self.guide.model_copy(update={"rows": "weighted"})
        if (is_named or (self.guide.data and not bias)) and "apply_to" not in self.model_fields_set:
            changes["apply_to"] = "all"
        return self.model_copy(update=changes)

    @property
    def uses_unbiased_rows(self) -> bool:
        return self.direction == "toward" and self.guide.rows == "unbiased" and not self.guide.data

    @property
    def needs_head(self) -> bool:
        return (self.target, self.direction) == ("gradients", "toward")

    def check(self, task: Task, bias: Bias | None) -> None:
        guide: Any = task.spec(self.guide.model)
        if bias and self.direction == "away" and (guide := bias.spec(task)) is None:
            raise InputError(
                f"method.direction: away needs the bias model's layers, and bias.kind: {bias.kind} has none. "
                "Use toward."
            )
        if self.needs_head and guide.identity() != task.model.identity():
            raise InputError(
                "method.target: gradients may learn the classes swapped, unless the guide starts from the "
                "model's own weights. Leave method.guide.model unset, or use method.target: representations."
            )
        self._layer_pairs(task, guide)
        if self.combine:
            self.combine.check(task, bias)

    def declare(self, task: Task, train: Train) -> list[Stage]:
        stages = self.combine.declare(task, train) if self.combine else [Stage("main")]
        # A method that ends by refitting a layer trains its features one stage earlier.
        place = max(place for place, stage in enumerate(stages) if not stage.assemble)
        own, guides = stages[place], [self._guide(task)] if self.direction == "toward" else []
        needs = (*(guide.name for guide in guides), *own.needs)
        stages[place] = replace(own, plan=partial(self._regularized, own), needs=needs)
        return guides + stages

    def _guide(self, task: Task) -> Stage:
        spec, examples = task.spec(self.guide.model), task.data.clean_train
        if self.guide.data:
            from simreg.training.stages.task import read_more_rows

            examples = read_more_rows(task, self.guide.data)
            if len(np.unique(task.gold_of(examples))) < 2:
                raise InputError(f"method.guide.data: {examples.name} needs two classes or more.")
        review = (
            None if task.is_multi_label else partial(check_guide, has_unbiased_rows=self.uses_unbiased_rows)
        )
        return Stage(
            "guide", self._guide_plan, train=self.guide.train, model=spec, examples=examples, review=review
        )

    def _regularized(self, plain: Stage, context: Context) -> Plan:
        term = self.regularization(context)
        return replace(plan_of(plain, context), regularization=term)

    def regularization(self, context: Context) -> Regularization:
        task, rows = context.task, self._regularized_rows(context)
        guide = context.trained["guide"] if self.direction == "toward" else context.bias_model
        assert guide is not None
        same_inputs = task.model.reads_like(guide.spec)
        return Regularization(
            guide=guide.load,
            guide_collator=None if same_inputs else guide.spec.collator(task.data.train),
            rows=rows,
            weight=self._fixed_weight(),
            gradient_ratio=self._gradient_ratio(context),
            copy_head=self.needs_head,
            guide_key=guide.key,
            options={
                **self.model_dump(include={"target", "direction", "measure", "backend"}),
                "layers": self._layer_pairs(task, guide.spec),
                "tokens": self._tokens(guide, same_inputs),
                "cache_bytes": int(self.cache_gib * _GIB),
            },
        )

    def _regularized_rows(self, context: Context) -> np.ndarray:
        if self.apply_to == "all":
            return np.ones(len(context.task.data.train), dtype=bool)
        if not context.split.biased.any():
            raise InputError(_no_biased_rows(context))
        return context.split.biased_rows

    def _fixed_weight(self) -> float | None:
        if self.weight != "auto":
            return self.weight
        if self.direction == "toward":
            return None
        # A push away that outweighs the cross-entropy is the very thing that collapses.
        return default_settings(self.target, self.direction)["weight"]

    def _gradient_ratio(self, context: Context) -> float:
        """Biased rows pull toward the shortcut and the others pull back, so the term makes up their odds."""
        biased = context.split.biased if context.known_split else np.zeros(1, dtype=bool)
        odds = biased.sum() / max((~biased).sum(), 1)
        return GRADIENT_RATIO * float(np.clip(odds, 1, _MOST_ODDS))

    def _guide_plan(self, context: Context) -> Plan:
        # Refuses now what the main model would refuse later.
        self._regularized_rows(context)
        if self.guide.data or context.task.data.clean_train is not None:
            return Plan()
        split = context.split
        if self.guide.rows == "weighted":
            return Plan(weights=split.independence_weights().clip(max=_MOST_WEIGHT))
        if split.biased.all():
            raise InputError(
                f"All {len(split.gold):,} training rows are biased at bias.threshold {split.threshold:.3g}, "
                "which leaves none for the guide. Raise bias.threshold, set bias.folds: 5 so that the bias "
                "model cannot recite its training set, or use method.direction: away."
            )
        return Plan(rows=~split.biased)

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


def _no_biased_rows(context: Context) -> str:
    split = context.split
    return (
        f"No training row is biased at bias.threshold {split.threshold:.3g}: the bias model is right on "
        f"{split.correct.mean():.0%} of them, with confidence up to {split.judged.max():.3g}. Lower "
        "bias.threshold, train the bias model longer (bias.train.epochs), or choose another bias.kind."
    )


def check_guide(context: Context, has_unbiased_rows: bool) -> None:
    split, bias_logits = context.known_split, context.bias_logits
    development = development_set(context.task.data.evals)
    examples = context.task.data.evals[development]
    match, right = match_labels(examples, context.task.labels), partial(context.right, examples=examples)
    rows, kind, bias_accuracy = np.ones(len(examples), dtype=bool), "rows", None
    # A guide of weighted rows, or of data of its own, has no rows of its own kind in the set.
    split = split if has_unbiased_rows else None
    if split and (logits := bias_logits.get(development)) is not None:
        bias_accuracy = float(right(logits).mean())
        biased = split.are_biased(right(logits), softmax(logits.astype(np.float64), axis=1).max(axis=1))
        if (~biased).sum() >= _LEAST_ROWS and len(np.unique(match.gold_ids[~biased])) > 1:
            rows, kind = ~biased, "unbiased rows"
    skill = Skill.of(right(context.trained["guide"].logits(examples))[rows], match.gold_ids[rows])
    if not skill.is_near_chance(*_NEAR_CHANCE):
        return
    baseline = context.trained.get("baseline")
    solves_task = (
        baseline is not None
        and bias_accuracy is not None
        and bias_accuracy >= right(baseline.logits(examples)).mean() - _AS_GOOD
        and bias_accuracy >= np.bincount(match.gold_ids).max() / len(examples) + 2 * _AS_GOOD
    )
    context.warn(
        f"the guide learnt next to nothing: its balanced accuracy on the {rows.sum():,} {kind} of "
        f"{development} is {skill.balanced_accuracy:.0%}, where chance is {skill.chance:.0%}, so moving "
        f"toward it is likely to do harm. {_likely_cause(context, split, solves_task)}"
    )


def _likely_cause(context: Context, split: Split | None, solves_task: bool) -> str:
    steps = (context.trained["guide"].folder / NOTES / LOG_FILE).read_bytes().count(b"\n")
    if split and context.task.data.clean_train is None:
        rows = int((~split.biased).sum())
        if solves_task:
            return (
                "The bias model is about as accurate as the baseline, so it has learnt the task and left the "
                f"guide only its {rows:,} hardest rows. Weaken it with bias.sample or bias.train, or choose "
                "a bias.kind that sees only the shortcut."
            )
        starved = split.starved_classes()
        if starved:
            return f"It saw almost no '{context.task.labels[starved[0]]}' rows. Raise bias.threshold."
    if steps < _FEW_STEPS:
        return f"It had only {steps:,} steps. Raise method.guide.train.epochs."
    return (
        "Its rows may be hard or noisy. Raise method.guide.train.epochs or bias.threshold, or try a larger "
        "method.guide.model."
    )
