"""A small MLP that sees only how far the words of the two texts overlap."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from simreg.bias.trained import TrainedBias, require_pairs
from simreg.data.examples import ROLES, Examples
from simreg.data.overlap import Exchanges
from simreg.support.settings import development_set

if TYPE_CHECKING:
    from simreg.models.spec import ModelSpec
    from simreg.training.stages.task import Data, Task

_MOST_MADE, _LEAST_MADE = 1000, 60


class LexicalOverlap(TrainedBias):
    # A Transformer's learning rate would leave the MLP where it started, and six features cannot recite.
    train_defaults: ClassVar[dict[str, Any]] = {"lr": 0.01, "patience": None}

    def spec(self, task: Task) -> ModelSpec:
        from simreg.models.overlap_network import OverlapSpec

        require_pairs(task, self.kind)
        return OverlapSpec(task.model)

    def prepare(self, data: Data) -> Data:
        """Real rows seldom show where overlap misleads, so the development set gets forms that do."""
        from simreg.training.stages.task import Forms

        if len(data.train.fields) < 2:
            return data
        data = replace(data, rows_of_shortcut=partial(_rows_of_shortcut, data.train))
        name, exchanges = development_set(data.evals), Exchanges(data.train)
        made = exchanges.of(data.development.texts_of("first"), _MOST_MADE, np.random.default_rng(0))
        if len(made) < _LEAST_MADE:
            return data
        sources, texts, exchanged = zip(*made, strict=True)
        classes, evals = (exchanges.label, f"non-{exchanges.label}"), dict(data.evals)
        forms = Forms(f"{name}/intact", f"{name}/exchanged", np.array(sources))
        for form, seconds, label in zip(forms[:2], (texts, exchanged), classes, strict=True):
            rows = Examples.from_columns(form, texts, seconds, [label] * len(texts))
            evals[form] = Examples.from_arrow(rows.arrow, form, data.train.fields, classes)
        return replace(data, evals=evals, forms={name: forms})


def _rows_of_shortcut(train: Examples, count: int, random: np.random.Generator) -> Examples | None:
    """Each text, with a second one of its own words."""
    places = random.integers(len(train), size=(len(ROLES), (count + 1) // 2))
    rows = [(text, _of_own_words(text, random)) for text in chain(*map(train.texts_of, ROLES, places))]
    return Examples.from_rows("made rows", rows, train.label_names[0]) if rows else None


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
