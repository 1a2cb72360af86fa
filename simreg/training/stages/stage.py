"""One step of a run as a method or a bias kind declares it, and what they are shown of the run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simreg.data.labels import match_labels
from simreg.support.console import say
from simreg.support.settings import Train
from simreg.training.plan import Plan
from simreg.training.stages.split import Split
from simreg.verdict.goal import Goal

if TYPE_CHECKING:
    from simreg.data.examples import Examples
    from simreg.models.spec import ModelSpec
    from simreg.training.stages.task import Task
    from simreg.training.stages.trained import Trained


@dataclass(frozen=True)
class Assembly:
    """A model that is put together from others."""

    # JSON or arrays that differ whenever its weights would.
    identity: Any
    save: Callable[[Path], None]
    # Those that are known already, by the fingerprint of their examples.
    logits: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    """By default the run's model, trained plainly on the training set."""

    name: str
    # Its rows, weights and loss, or a function that makes them from the `Context` once `needs` are trained.
    plan: Plan | Callable[[Any], Plan] = field(default_factory=Plan)
    needs: tuple[str, ...] = ()
    # The stage whose weights it goes on from.
    start: str | None = None
    # Keys of the recipe's `train` to override.
    train: Mapping[str, Any] = field(default_factory=dict)
    model: ModelSpec | None = None
    examples: Examples | None = None
    # Takes the place of training.
    assemble: Callable[[Any], Assembly] | None = None
    # JSON that stands for the code of its loss, which cannot be compared.
    depends_on: Any = None
    # Given the `Context` once the stage is finished, to warn of what it finds.
    review: Callable[[Any], None] | None = None

    @classmethod
    def of_classifier(cls, name: str, spec: ModelSpec) -> Stage:
        """A copy of a model that was trained elsewhere."""

        def save(folder: Path) -> None:
            model = spec.build(None)
            spec.save(model, model.state_dict(), folder)

        return cls(name, model=spec, assemble=lambda _: Assembly(spec.identity(), save))

    @property
    def declared(self) -> Plan:
        """What is known of its plan before any training."""
        return plan_of(self, None) if isinstance(self.plan, Plan) else Plan(train={**self.train})

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.needs, *filter(None, [self.start])]))


def plan_of(stage: Stage, context: Any) -> Plan:
    """With the stage's own keys of `train`."""
    plan = stage.plan if isinstance(stage.plan, Plan) else stage.plan(context)
    return replace(plan, train={**stage.train, **plan.train})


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
        return {
            name: ~self.right(each, self.task.data.evals[name]) for name, each in self.bias_logits.items()
        }

    def right(self, logits: np.ndarray, examples: Examples) -> np.ndarray:
        """For logits of classes. With several labels it has a column for each."""
        if examples.outputs:
            return logits.argmax(axis=-1) == self.task.gold_of(examples)
        match = match_labels(examples, self.task.labels)
        return match.predicted_ids(logits) == match.gold_ids

    def logits(self, stage: str) -> np.ndarray:
        """Those of a stage that this one `needs`, for each training row."""
        return self.task.by_class(self.trained[stage].logits(self.task.data.train))

    def warn(self, message: str) -> None:
        """Say it now, and again in the verdict."""
        say(f"warning: {message}")
        self.warnings.append(message)
