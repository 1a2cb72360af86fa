"""Training on the training set together with rows in which the shortcut does not hold."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch import Tensor

from simreg.bias.base import Bias
from simreg.data.examples import Examples
from simreg.data.source import DataSource
from simreg.errors import InputError
from simreg.methods.base import Method
from simreg.settings import Train
from simreg.stages.stage import Stage
from simreg.training.plan import Plan

if TYPE_CHECKING:
    from simreg.stages.task import Task

_MOST_OF_A_BATCH = 0.25
# Of the rows that a stage sees, so many are exchanged ones, and half as many their intact twins.
_EXCHANGED = 0.2


class CleanRows(Method):
    """The rows are the user's own."""

    data: DataSource

    needs_bias: ClassVar[bool] = False

    def declare(self, task: Task, train: Train) -> list[Stage]:
        from simreg.stages.task import read_more_rows, with_more_rows

        clean = read_more_rows(task, self.data)
        both, odds = with_more_rows(task, task.data.train, clean), None
        if train.max_steps and (seen := train.max_steps * train.batch_size) < len(both):
            # Training is too short for every row, and the clean ones are what it is for.
            share = max(min(len(clean) / seen, _MOST_OF_A_BATCH), len(clean) / len(both))
            odds = np.repeat(
                [(1 - share) / len(task.data.train), share / len(clean)], [len(task.data.train), len(clean)]
            )
        return [Stage("main", Plan(sampling=odds), examples=both)]


class MadeRows(Method):
    """Against word overlap: a training text with two of its nouns exchanged does not follow from it."""

    needs_bias: ClassVar[bool] = False

    def check(self, task: Task, bias: Bias | None) -> None:
        if bias is None or bias.kind != "lexical-overlap":
            raise InputError("method.name: made-rows is for word overlap. Set bias.kind: lexical-overlap.")

    def declare(self, task: Task, train: Train) -> list[Stage]:
        from simreg.data.overlap import Exchanges
        from simreg.stages.task import with_more_rows

        own, random = task.data.train, np.random.default_rng(train.seed)
        count = min(len(own), (train.max_steps or math.inf) * train.batch_size)
        # Other texts than those that choose and judge.
        scored = {text for each in task.data.evals.values() for text in each.texts_of("first")}
        exchanges = Exchanges(own)
        made = exchanges.of(
            (text for text in own.texts_of("first") if text not in scored), int(_EXCHANGED * count), random
        )
        intact = [(text, text) for _, text, _ in made[::2]]
        rows = [*((text, exchanged) for _, text, exchanged in made), *intact]
        if not rows:
            return [Stage("main", lambda _: _no_rows(own.name))]
        real = own.take(np.sort(random.permutation(len(own))[: int(count) - len(rows)]))
        both = with_more_rows(task, real, Examples.from_rows("made rows", rows, exchanges.label))
        is_other = np.repeat([0.0, 1.0, 0.0], [len(real), len(made), len(intact)])
        plan = Plan(criterion=partial_label_loss, loss_inputs={"is_other": is_other})
        return [Stage("main", plan, examples=both, train={"balance": "none"})]


def partial_label_loss(logits: Tensor, labels: Tensor, is_other: Tensor) -> Tensor:
    """The cross-entropy. For a row that `is_other`, every class but its label is right."""
    is_label = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    is_right = is_label != (is_other > 0)[:, None]
    return logits.logsumexp(1) - logits.masked_fill(~is_right, -math.inf).logsumexp(1)


def _no_rows(name: str) -> Plan:
    """Refused only now, so that among other candidates this one merely loses."""
    raise InputError(f"no text of {name} has two nouns to exchange.")
