"""A figure over seeds: its mean and spread, and its gain over a baseline with the same seeds."""

from dataclasses import dataclass

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Seeds:
    values: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def deviation(self) -> float | None:
        return float(self.values.std(ddof=1)) if len(self.values) > 1 else None

    def __format__(self, digits: str) -> str:
        if not digits:
            return str(self)
        return f"{self.mean:{digits}}" + ("" if self.deviation is None else f" ± {self.deviation:{digits}}")


@dataclass(frozen=True)
class Cell(Seeds):
    baseline: np.ndarray

    @property
    def gain(self) -> float:
        return float((self.values - self.baseline).mean())

    @property
    def margin(self) -> float | None:
        """Half the width of the gain's 95% interval: Student's t on the paired differences."""
        if (count := len(self.values)) < 2:
            return None
        return float(stats.t.ppf(0.975, count - 1) * stats.sem(self.values - self.baseline))
