"""One step of a run, most often a model, as a method or a bias kind declares it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simreg.training.plan import Plan

if TYPE_CHECKING:
    from simreg.data.examples import Examples
    from simreg.models.learner import Learner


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
    model: Learner | None = None
    examples: Examples | None = None
    # Takes the place of training.
    assemble: Callable[[Any], Assembly] | None = None
    # JSON that stands for the code of its loss, which cannot be compared.
    depends_on: Any = None
    # Given the `Context` once the stage is finished, to warn of what it finds.
    review: Callable[[Any], None] | None = None

    @classmethod
    def of_classifier(cls, name: str, learner: Learner) -> Stage:
        """A copy of a model that was trained elsewhere."""

        def save(folder: Path) -> None:
            model = learner.build(None)
            learner.save(model, model.state_dict(), folder)

        return cls(name, model=learner, assemble=lambda _: Assembly(learner.identity(), save))

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.needs, *filter(None, [self.start])]))


def plan_of(stage: Stage, context: Any) -> Plan:
    """With the stage's own keys of `train`."""
    plan = stage.plan if isinstance(stage.plan, Plan) else stage.plan(context)
    return replace(plan, train={**stage.train, **plan.train})
