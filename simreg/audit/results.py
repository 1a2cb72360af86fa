"""What the audit's models are called, what they are tried on, and how they did."""

from dataclasses import dataclass

import numpy as np

from simreg.data.examples import Examples
from simreg.data.labels import LabelMatch

# The cheap models of one field go by its role, "first" or "second".
OVERLAP = "overlap"
PRETRAINED = "transformer-pretrained"
RANDOM = "transformer-random"


@dataclass(frozen=True)
class EvalSet:
    examples: Examples
    match: LabelMatch


@dataclass(frozen=True)
class Score:
    """`majority` is the share of the commonest class among the same `count` rows."""

    accuracy: float
    majority: float
    count: int

    @classmethod
    def of(cls, gold: np.ndarray, accuracy: float) -> "Score":
        return cls(float(accuracy), float(np.bincount(gold).max() / len(gold)), len(gold))


@dataclass(frozen=True)
class ModelScores:
    held_out: Score
    on_eval: dict[str, Score]
    # How often a repeated text has the label that it had last time, which the folds are made to hide.
    on_repeats: Score | None = None
