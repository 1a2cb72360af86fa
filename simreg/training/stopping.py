"""Scores a stage while it trains, keeps its best weights, and says when it has stopped gaining."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from simreg.models.spec import Collator


class Score(NamedTuple):
    # Higher is better.
    value: float
    loss: float


@dataclass(frozen=True)
class Validation:
    """Rows that the stage does not train on, and that judge no result."""

    collator: Collator
    rows: np.ndarray
    # From the logits of those rows.
    score: Callable[[np.ndarray], Score]
    # Whether the lowest loss is best, whatever the score.
    by_loss: bool = False


@dataclass
class Stopping:
    """A checkpoint holds `scores` and `best`, so that a resumed stage stops at the same step."""

    patience: int | None
    by_loss: bool = False
    scores: list[Score] = field(default_factory=list)
    # On the first rank.
    best: dict[str, Tensor] = field(default_factory=dict)

    def note(self, score: Score, weights: Callable[[], dict[str, Tensor]]) -> None:
        """Every rank must call it."""
        self.scores.append(score)
        if self.patience and self.best_place == len(self.scores) - 1:
            self.best = weights()

    @property
    def best_place(self) -> int:
        ranks = [(0 if self.by_loss else value, -loss) for value, loss in self.scores]
        return ranks.index(max(ranks))

    @property
    def has_stalled(self) -> bool:
        """A falling loss is a gain too, since a score may stay at the majority's while the model learns."""
        if not self.scores:
            return False
        lowest = min(range(len(self.scores)), key=lambda at: self.scores[at].loss)
        return len(self.scores) - 1 - max(self.best_place, lowest) >= (self.patience or math.inf)
