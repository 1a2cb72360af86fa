"""A figure over seeds: its mean and spread, and its gain over a baseline with the same seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy import stats

from simreg.verdict.intervals import Estimate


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


def over_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """Seeds share their rows, so more seeds leave the rows' margin as it is. Their own spread adds to it."""
    points, low, high = np.array([(each.points, each.low, each.high) for each in estimates]).T
    mean, spread = float(points.mean()), Cell(points, 0 * points).margin or 0.0
    below, above = (math.hypot(end.mean() - mean, spread) for end in (low, high))
    known = [each.before for each in estimates if each.before is not None]
    return Estimate(mean, mean - below, mean + above, fmean(known) if known else None, estimates[0].rows)
