"""A figure with its 95% interval, and its mean and spread over seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

RESAMPLES = 1000
Z_95 = float(ndtri(0.975))


@dataclass(frozen=True)
class Estimate:
    """A change in points, with the ends of its 95% interval."""

    points: float
    low: float
    high: float
    # The baseline's score in percent, and the rows that it was counted on.
    before: float | None = None
    rows: int | None = None

    @classmethod
    def of(cls, fraction: float, low: float, high: float) -> Self:
        points, low, high = (
            (100 * np.clip([fraction, min(low, fraction), max(high, fraction)], -1, 1)).round(6).tolist()
        )
        return cls(points, low, high)

    @property
    def standard_error(self) -> float:
        return (self.high - self.low) / (2 * Z_95)

    def __neg__(self) -> Self:
        return replace(self, points=0 - self.points, low=0 - self.high, high=0 - self.low)

    def __str__(self) -> str:
        return f"{signed(self.points)} points ({signed(self.low)} to {signed(self.high)})"


def signed(points: float) -> str:
    return f"{round(points, 1) + 0.0:+.1f}"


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
        count = len(self.values)
        if count < 2:
            return None
        return float(stdtrit(count - 1, 0.975) * (self.values - self.baseline).std(ddof=1) / count**0.5)


def over_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """Seeds share their rows, so more seeds leave the rows' margin as it is. Their own spread adds to it."""
    points, low, high = np.array([(each.points, each.low, each.high) for each in estimates]).T
    mean, spread = float(points.mean()), Cell(points, 0 * points).margin or 0.0
    below, above = (math.hypot(end.mean() - mean, spread) for end in (low, high))
    known = [each.before for each in estimates if each.before is not None]
    return Estimate(mean, mean - below, mean + above, fmean(known) if known else None, estimates[0].rows)
