"""A small MLP that sees only how far the words of the two texts overlap."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from simreg.bias.base import TrainedBias, require_pairs
from simreg.data.examples import ROLES, Examples

if TYPE_CHECKING:
    from simreg.models.learner import Learner
    from simreg.stages.task import Task


class LexicalOverlap(TrainedBias):
    # A Transformer's learning rate would leave the MLP where it started.
    train_defaults: ClassVar[dict[str, Any]] = {"lr": 0.01}

    def learner(self, task: Task) -> Learner:
        from simreg.bias.overlap_network import OverlapLearner

        require_pairs(task, self.kind)
        return OverlapLearner(task.model)

    def rows_of_shortcut(self, task: Task, count: int, random: np.random.Generator) -> Examples | None:
        """Each text, with a second one of its own words."""
        train = task.data.train
        places = random.integers(len(train), size=(len(ROLES), (count + 1) // 2))
        texts = chain(*map(train.texts_of, ROLES, places))
        rows = [(text, _of_own_words(text, random)) for text in texts]
        return Examples.from_rows("made rows", rows, task.labels[0]) if rows else None


def _of_own_words(text: str, random: np.random.Generator) -> str:
    """A stretch of the text: as it stands, with a part left out, or with two parts exchanged."""
    body = text.rstrip(".!?。 ")
    space = " " if " " in body else ""
    words = body.split() if space else list(body)
    size = int(random.integers(min(3, len(words)), min(len(words), 12) + 1))
    start = random.integers(len(words) - size + 1)
    words = words[start : start + size]
    a, b, c, d = np.sort(random.choice(size + 1, 4, replace=size < 3))
    forms = words, words[:b] + words[c:], words[:a] + words[c:d] + words[b:c] + words[a:b] + words[d:]
    made = space.join(forms[random.integers(3)]).strip(",;: ") or body
    return made[:1].upper() + made[1:] + text[len(body) :] if text[:1].isupper() else made + text[len(body) :]
