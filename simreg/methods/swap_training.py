"""Training a model to answer swapped copies alike, and everything else as it did.

The teacher is the baseline with one embedding for all the words, which cannot tell the copies apart. The
student still sees each word, and so learns something that holds for words beyond the list too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from simreg.data.carriers import carriers, plain_stretches
from simreg.data.examples import Examples
from simreg.data.swaps import Swaps, Texts, WordSet
from simreg.data.word_list import WordList
from simreg.settings import Train
from simreg.stages.stage import Stage
from simreg.training.plan import Plan, Regularization

if TYPE_CHECKING:
    from simreg.stages.task import Task
    from simreg.stages.trained import Trained

_COPIES = 2
_PLAIN_SHARE = 1 / 3
_SIMILARITY_WEIGHT = 10.0


def training_rows(task: Task, swaps: Swaps, taught: Sequence[WordSet], train: Train) -> Examples:
    """One pass's worth. None of them holds a word of the sets that are not `taught`."""
    random, rows = np.random.default_rng(train.seed), [*dict.fromkeys(task.data.train.texts())]
    count = (train.max_steps or 0) * train.batch_size or len(rows)
    made: list[Texts] = plain_stretches(rows, plain := int(_PLAIN_SHARE * count), random)
    for template in carriers(swaps, rows, max((count - plain) // _COPIES, 1), random):
        made += [template.filled(taught[at]) for at in random.choice(len(taught), _COPIES, replace=False)]
    untaught = {word for each in swaps.sets for word in each} - {word for each in taught for word in each}
    held_out = WordList(sorted(untaught))
    kept = [each for each in made if not any(map(held_out.found_in, each))]
    return Examples.from_rows("swapped copies", kept, task.labels[0])


def training_stage(rows: Examples, teacher: Trained, holds_representations: bool) -> Stage:
    term = None
    if holds_representations:
        options = {"tokens": "cls"}
        everywhere = np.ones(len(rows), bool)
        feed = teacher.learner.feed(rows)
        term = Regularization(
            teacher.load, feed, everywhere, _SIMILARITY_WEIGHT, options, guide_key=teacher.key
        )
    plan = Plan(
        criterion=squared_error,
        loss_inputs={"targets": teacher.logits(rows)},
        regularization=term,
        has_labels=False,
    )
    own = {"on_collapse": "warn", "balance": "none"}
    return Stage("main", plan, start="baseline", train=own, examples=rows, depends_on="swapping")


def squared_error(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    return (logits - targets).square().mean(dim=1)
