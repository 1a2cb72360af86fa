"""Against word overlap, on rows that are made from the training texts, since real ones seldom show it.

A text with two of its nouns exchanged does not follow from it, which teaches word order. No rule labels other
pairs of high overlap, so on those and on real rows the model imitates the baseline less the bias model.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from simreg.bias.base import Bias
from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.methods.base import Inapplicable, Method
from simreg.methods.subtract import Teacher, logit_distance
from simreg.support.settings import Train
from simreg.training.plan import Plan
from simreg.training.stages.stage import Context, Stage

if TYPE_CHECKING:
    from simreg.training.stages.task import Task

# Fractions of the rows that the stage sees. Half of the exchanged ones come with their intact twins.
_EXCHANGED, _OF_OWN_WORDS = 0.2, 0.3


class MadeRows(Method):
    strength: float = Field(1.0, ge=0)

    is_specialist: ClassVar[bool] = True
    has_loss: ClassVar[bool] = False

    def check(self, task: Task, bias: Bias | None) -> None:
        if bias is None or bias.kind != "lexical-overlap":
            raise InputError("method.name: made-rows is for word overlap. Set bias.kind: lexical-overlap.")

    def declare(self, task: Task, train: Train) -> list[Stage]:
        from simreg.data.overlap import Exchanges

        own, random = task.data.train, np.random.default_rng(train.seed)
        count = int(min(len(own), (train.max_steps or math.inf) * train.batch_size))
        # Other texts than those that choose and judge.
        scored = {text for each in task.data.evals.values() for text in each.texts_of("first")}
        exchanges, unscored = Exchanges(own), (text for text in own.texts_of("first") if text not in scored)
        made = exchanges.of(unscored, int(_EXCHANGED * count), random)
        if not made:
            raise Inapplicable(f"No text of {own.name} has two nouns that made-rows could exchange.")
        of_own_words = task.data.rows_of_shortcut(int(_OF_OWN_WORDS * count), random)
        taught = [
            *((text, text) for _, text, _ in made[::2]),
            *(of_own_words.texts() if of_own_words else ()),
        ]
        taught += own.sample(max(count - len(made) - len(taught), 1), train.seed).texts()
        rows = [*taught, *((text, exchanged) for _, text, exchanged in made)]
        plan = partial(self._plan, Examples.from_rows("made rows", taught), len(made))
        examples, keys = Examples.from_rows("made rows", rows, exchanges.label), {"balance": "none"}
        return [Stage("main", plan, start="baseline", train=keys, examples=examples)]

    def _plan(self, taught: Examples, exchanged: int, context: Context) -> Plan:
        targets = Teacher(context).logits(self.strength, taught, np.arange(len(taught)))
        inputs = {
            "targets": np.pad(targets.astype(np.float32), ((0, exchanged), (0, 0))),
            "is_exchanged": np.repeat([0.0, 1.0], [len(taught), exchanged]),
        }
        return Plan(criterion=made_rows_loss, loss_inputs=inputs, has_labels=False)


def made_rows_loss(logits: Tensor, labels: Tensor, targets: Tensor, is_exchanged: Tensor) -> Tensor:
    """For an exchanged row, a cross-entropy in which every class but its label is right."""
    is_label = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    any_other = logits.logsumexp(1) - logits.masked_fill(is_label, -math.inf).logsumexp(1)
    return torch.where(is_exchanged > 0, any_other, logit_distance(logits, labels, targets))
