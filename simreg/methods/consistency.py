"""Training a model to answer all edited copies of a text alike, and everything else as it did.

The baseline is its own teacher, so no labels are needed. A copy's target is the baseline's answer to the text
without the phrases, or its mean answer over several swapped words. A baseline that has learnt little but the
phrases has nothing to teach, and then only `EditedRows` helps, which trains on the labels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from simreg.bias.base import Bias
from simreg.data.edits import Edit, Ignore, Swap, Texts, edited_at_random, in_turn, stretch
from simreg.data.examples import Examples
from simreg.data.labels import match_labels
from simreg.errors import InputError
from simreg.methods.base import Method
from simreg.methods.repairs import Blend, OneEmbedding, Repair
from simreg.support.settings import Train
from simreg.training.plan import Plan, Regularization
from simreg.training.stages.stage import Context, Stage

if TYPE_CHECKING:
    from simreg.training.stages.task import Task
    from simreg.verdict.answers import Evaluation

# So many copies of a text are trained on. Of swapped words more are tried, and their mean is the target.
_COPIES, _SWAPS_TRIED = 2, 4
# Times the run's. At the rate that suits labels, the cure hardly reaches words beyond the list.
_SWAP_RATE = 2.5
_PLAIN_FRACTION = 1 / 3
_PLAIN_WORDS = 4, 40
_SIMILARITY_WEIGHT = 10.0


class Lesson(NamedTuple):
    texts: Texts
    # The baseline's mean answer to these is the target.
    references: Sequence[Texts]


class SharedEmbedding(Method):
    """No training: the swapped words get one embedding."""

    needs_bias: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = False
    has_loss: ClassVar[bool] = False

    def check(self, task: Task, bias: Bias | None) -> None:
        if not task.data.edits:
            raise InputError(
                f"The method {self.name} needs listed words: set bias.kind to swaps, ignore or words."
            )

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return []

    def repairs(self, context: Context, trained: str | None, choosing: Evaluation | None) -> list[Repair]:
        return _tied(context, Repair(context.trained["baseline"]))


class Consistency(SharedEmbedding):
    # Whether to hold the representations too, with the SimReg loss toward the teacher's.
    similarity: bool = False

    def declare(self, task: Task, train: Train) -> list[Stage]:
        lessons = _lessons(task, train)
        rows = Examples.from_rows("edited copies", [each.texts for each in lessons], task.labels[0])
        own: dict[str, Any] = {"on_collapse": "warn", "balance": "none"}
        if all(isinstance(each, Swap) for each in task.data.edits):
            own["lr"] = _SWAP_RATE * train.lr
        return [Stage("main", partial(self._plan, lessons), start="baseline", train=own, examples=rows)]

    def repairs(self, context: Context, trained: str | None, choosing: Evaluation | None) -> list[Repair]:
        return _blended(context, trained)

    def _plan(self, lessons: Sequence[Lesson], context: Context) -> Plan:
        teacher = context.trained["baseline"]
        places = {
            texts: at
            for at, texts in enumerate(dict.fromkeys(x for each in lessons for x in each.references))
        }
        logits = teacher.logits(Examples.from_rows("the teacher's copies", [*places]))
        targets = np.stack([logits[[places[x] for x in each.references]].mean(axis=0) for each in lessons])
        term = None
        if self.similarity:
            collator = teacher.spec.collator(
                Examples.from_rows("the teacher's copies", [each.references[0] for each in lessons])
            )
            everywhere, options = np.ones(len(lessons), bool), {"tokens": "cls"}
            term = Regularization(
                teacher.load, collator, everywhere, _SIMILARITY_WEIGHT, options, guide_key=teacher.key
            )
        # A word that the model treats as it does most others has little to teach.
        rows = np.ones(len(lessons), bool)
        for _, same_text in groupby(range(len(lessons)), key=lambda at: lessons[at].references):
            own = np.array([*same_text])
            if len(lessons[own[0]].references) > _COPIES:
                answers = logits[[places[lessons[at].texts] for at in own]]
                rows[own[np.square(answers - targets[own]).sum(axis=1).argsort()[:-_COPIES]]] = False
        inputs = {"targets": targets}
        return Plan(rows, criterion=squared_error, loss_inputs=inputs, regularization=term, has_labels=False)


class EditedRows(SharedEmbedding):
    """Plain training on the labelled rows, with the listed phrases deleted and put in at random."""

    is_multi_label: ClassVar[bool] = True

    def declare(self, task: Task, train: Train) -> list[Stage]:
        rows = _labelled_rows(task)
        if rows is None or not any(isinstance(each, Ignore) for each in task.data.edits):
            return []
        edits = [*(each.split(len(rows.fields))[0] for each in task.data.edits), *task.kept_edits]
        rows = rows.sample(train.max_steps and train.max_steps * train.batch_size, train.seed)
        rows = rows.with_texts(edited_at_random(rows.texts(), edits, np.random.default_rng(train.seed)))
        return [Stage("main", Plan(has_labels=bool(task.data.train.label_names)), examples=rows)]

    def repairs(self, context: Context, trained: str | None, choosing: Evaluation | None) -> list[Repair]:
        return _blended(context, trained)


def _labelled_rows(task: Task) -> Examples | None:
    """None unless the labels are the model's own classes, and development labels can vouch for them."""
    data = task.data
    if data.train.label_names:
        return data.train
    if task.has_sigmoids or not (data.optional_labels and data.development.label_names):
        return None
    try:
        match = match_labels(replace(data.train, label_names=data.optional_labels), task.labels)
    except InputError:
        return None
    if not match.is_labelled or sorted(match.class_of_output) != [*range(len(match.classes))]:
        return None
    labels = [task.labels[at] for at in match.class_of_output.argsort()[match.gold_ids]]
    first, *second = ([*data.train.texts_of(role)] for role in data.train.roles)
    return Examples.from_columns("labelled rows", first, second[0] if second else None, labels)


def squared_error(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    return (logits - targets).square().mean(dim=1)


def _blended(context: Context, trained: str | None) -> list[Repair]:
    if trained is None:
        return []
    blend = Blend(context.trained["baseline"], context.trained[trained])
    return [blend, *_tied(context, blend)]


def _tied(context: Context, repair: Repair) -> list[Repair]:
    from simreg.models.tying import can_tie

    swaps = [each for each in context.task.data.edits if isinstance(each, Swap)]
    return [OneEmbedding(repair, each.sets) for each in swaps if can_tie(context.task.model)]


def _lessons(task: Task, train: Train) -> list[Lesson]:
    """One pass's worth, for the run's edits and for those of earlier mends."""
    random, rows = np.random.default_rng(train.seed), [*dict.fromkeys(task.data.train.texts())]
    count = (train.max_steps or 0) * train.batch_size or len(rows)
    parts = [each.split(len(rows[0])) for each in task.data.edits]
    edits = [*(taught for taught, _ in parts), *task.kept_edits]
    # A text with a listed word has a target of its own, or is kept from training.
    plain = [each for each in rows if not any(edit.holds(each) for edit in (*task.data.edits, *edits))]
    plain = in_turn(plain, int(_PLAIN_FRACTION * count) * bool(plain), random)
    if all(isinstance(each, Swap) for each in edits):
        plain = [stretch(each, _PLAIN_WORDS, random) for each in plain]
    lessons = [Lesson(each, [each]) for each in plain]
    for edit in edits:
        lessons += _of_edit(edit, rows, max((count - len(plain)) // (_COPIES * len(edits)), 1), random)
    held_out = [held for _, held in parts if held]
    return [each for each in lessons if not any(held.holds(each.texts) for held in held_out)]


def _of_edit(edit: Edit, rows: Sequence[Texts], count: int, random: np.random.Generator) -> list[Lesson]:
    lessons = []
    for template in edit.templates_from(rows, count, random):
        references = [*map(template.filled, edit.references(_SWAPS_TRIED, random))]
        copies = (
            references if isinstance(edit, Swap) else [*map(template.filled, edit.drawn(_COPIES, random))]
        )
        # A long list seldom draws the phrases that the texts have, and those are what the model has learnt.
        if template.original and random.random() < 0.5:
            copies[-1] = template.original
        lessons += [Lesson(each, references) for each in copies]
        if (
            isinstance(edit, Swap)
            and random.random() < 0.5
            and (pair := template.unlike(*edit.drawn(2, random)))
        ):
            lessons.append(Lesson(pair, [pair]))
    return lessons
