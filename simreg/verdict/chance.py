"""Whether predictions tell the classes apart. Balanced accuracy gives a constant or random model 1 / K."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from simreg.data.scoring import recalls


@dataclass(frozen=True)
class Skill:
    balanced_accuracy: float
    chance: float
    # Two standard errors of a guessing model's score.
    noise: float

    @classmethod
    def of(cls, right: np.ndarray, gold: np.ndarray) -> Self:
        counts = np.unique(gold, return_counts=True)[1]
        chance = 1 / len(counts)
        error = np.sqrt((chance * (1 - chance) / counts).sum()) * chance
        return cls(float(recalls(right, gold).mean()), chance, float(2 * error))

    def is_near_chance(self, least: float, most: float) -> bool:
        """Near is within the noise, held between `least` and `most`. Rows of one class cannot tell."""
        return self.chance < 1 and self.balanced_accuracy <= self.chance + min(max(self.noise, least), most)
