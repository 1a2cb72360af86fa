"""Whether predictions tell the classes apart. Balanced accuracy gives a constant or random model 1 / K."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from simreg.data.scoring import recalls


@dataclass(frozen=True)
class Skill:
    balanced_accuracy: float
    chance: float
    # Of a guessing model's score.
    standard_error: float

    @classmethod
    def of(cls, right: np.ndarray, gold: np.ndarray) -> Self:
        counts = np.unique(gold, return_counts=True)[1]
        chance = 1 / len(counts)
        error = np.sqrt((chance * (1 - chance) / counts).sum()) * chance
        return cls(float(recalls(right, gold).mean()), chance, float(error))

    def is_near_chance(self, least: float, most: float) -> bool:
        """Near is two standard errors, held between `least` and `most`. Rows of one class cannot tell."""
        margin = min(max(2 * self.standard_error, least), most)
        return self.chance < 1 and self.balanced_accuracy <= self.chance + margin
