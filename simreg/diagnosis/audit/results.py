"""The audit's models: the folds that they are tried on, and how they did."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simreg.data.examples import Examples
from simreg.data.labels import LabelMatch
from simreg.data.words import text_hashes
from simreg.verdict.intervals import Skill

FOLDS = 5

# The cheap models of one field go by its role, "first" or "second".
OVERLAP = "overlap"
PRETRAINED = "transformer-pretrained"
RANDOM = "transformer-random"

# A finding must be both unlikely to be luck and large enough to matter.
STANDARD_ERRORS = 3
MIN_ERRORS_REMOVED = 0.05
# The recall of a smaller class is noise, which would hide a shortcut among the others.
MIN_CLASS_ROWS = 10


@dataclass(frozen=True)
class Folds:
    """`rows` are the sampled rows in the file's order, and `text_of` numbers their distinct texts."""

    rows: np.ndarray
    text_of: np.ndarray

    @classmethod
    def by_text(cls, texts: Iterable[str], most_rows: int, seed: int) -> "Folds":
        """Samples and deals out whole groups of rows that have the same words."""
        hashes = text_hashes(texts, seed)
        # Groups are numbered in the order of their seeded hashes, which shuffles them.
        _, group_of, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
        groups_taken = max(FOLDS, int(np.searchsorted(np.cumsum(sizes), most_rows, side="right")))
        rows = np.flatnonzero(group_of < groups_taken)
        return cls(rows, group_of[rows])

    def splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Training and test positions in `rows`. One text alone leaves nothing to train on."""
        fold_of = self.text_of % FOLDS
        for fold in np.unique(fold_of):
            yield np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)

    def repeats(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row whose text has occurred before, and the last row before it with that text."""
        order = np.argsort(self.text_of, kind="stable")
        again = np.flatnonzero(np.diff(self.text_of[order]) == 0)
        return self.rows[order[again + 1]], self.rows[order[again]]


@dataclass(frozen=True)
class EvalSet:
    examples: Examples
    match: LabelMatch


class Margin(NamedTuple):
    """A score beside the best blind guess's, and the standard error of that guess."""

    measure: str
    value: float
    guess: float
    standard_error: float

    @property
    def luck(self) -> float:
        """The released name of `standard_error`."""
        return self.standard_error

    @property
    def errors_removed(self) -> float:
        return (self.value - self.guess) / (1 - self.guess) if self.guess < 1 else 0.0

    @property
    def is_clear(self) -> bool:
        gain = self.value - self.guess
        return gain > STANDARD_ERRORS * self.standard_error and self.errors_removed >= MIN_ERRORS_REMOVED


@dataclass(frozen=True)
class Score:
    """`majority` is the share of the commonest class among the same `count` rows."""

    accuracy: float
    majority: float
    count: int
    balanced: Margin | None = None

    @classmethod
    def of(cls, gold: np.ndarray, accuracy: float, even_answers: np.ndarray | None = None) -> "Score":
        """`even_answers` are the model's predictions if it takes all classes to be equally common."""
        counts, balanced = np.bincount(gold), None
        if even_answers is not None:
            rows = np.isin(gold, classes_that_count(counts))
            skill = Skill.of((even_answers == gold)[rows], gold[rows])
            balanced = Margin(
                "balanced accuracy", skill.balanced_accuracy, skill.chance, skill.standard_error
            )
        return cls(float(accuracy), float(counts.max() / len(gold)), len(gold), balanced)

    @property
    def margin(self) -> Margin:
        """In balanced accuracy, unless only accuracy shows a clear one, as it can beside a small class."""
        standard_error = math.sqrt(self.majority * (1 - self.majority) / self.count)
        plain = Margin("accuracy", self.accuracy, self.majority, standard_error)
        if self.balanced is None or (plain.is_clear and not self.balanced.is_clear):
            return plain
        return self.balanced

    def as_json(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "majority": self.majority,
            "count": self.count,
            "balanced_accuracy": self.balanced.value if self.balanced else None,
            "chance": self.balanced.guess if self.balanced else None,
        }


def classes_that_count(counts: np.ndarray) -> np.ndarray:
    large = np.flatnonzero(counts >= MIN_CLASS_ROWS)
    return large if len(large) > 1 else np.flatnonzero(counts)


@dataclass(frozen=True)
class ModelScores:
    held_out: Score
    on_eval: dict[str, Score]
    # How often a repeated text has the label that it had last time, which the folds are made to hide.
    on_repeats: Score | None = None
    # The share of a field's characters that stand in words which the model has a feature for.
    coverage: float | None = None
