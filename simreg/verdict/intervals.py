"""A model's gain over its baseline on the same rows, with a 95% interval that holds for few rows too."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from simreg.verdict.answers import Answers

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
    def of(cls, share: float, low: float, high: float) -> Self:
        points, low, high = (
            (100 * np.clip([share, min(low, share), max(high, share)], -1, 1)).round(6).tolist()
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


def gain(rows: Answers, metric: str = "accuracy") -> Estimate:
    before = rows.score(rows.before, metric)
    change = rows.score(rows.after, metric) - before
    if np.allclose(rows.before, rows.after, rtol=0, atol=1e-6):
        # It is one model, and no other rows would tell it from itself.
        ends = 0.0, 0.0
    else:
        ends = {"worst_group": _worst_group_ends, "macro_f1": _macro_f1_ends}.get(metric, _mean_ends)(
            rows, metric
        )
    return replace(Estimate.of(change, *ends), before=round(100 * before, 6), rows=len(rows))


def _paired(rows: Answers, strata: np.ndarray, added: float) -> tuple[np.ndarray, np.ndarray]:
    """Each stratum's change in accuracy and its variance, as in Bonett and Price (2012).

    It adds so many fixed rows and as many broken ones, or a handful of rows would seem certain.
    """
    before, after = rows.right(rows.before), rows.right(rows.after)
    counts = np.bincount(strata) + 2 * added
    fixed, broken = (
        (np.bincount(strata, each) + added) / counts for each in (after & ~before, before & ~after)
    )
    return fixed - broken, (fixed + broken - (fixed - broken) ** 2) / counts


def _mean_ends(rows: Answers, metric: str) -> tuple[float, float]:
    strata = rows.strata(metric)
    changes, variances = _paired(rows, strata, added=min(1, 2 / (strata.max() + 1)))
    margin = Z_95 * np.sqrt(variances.sum()) / len(changes)
    return changes.mean() - margin, changes.mean() + margin


def _worst_group_ends(rows: Answers, metric: str) -> tuple[float, float]:
    """The gain is min over g of max over h of (after[g] − before[h]), so it is bounded term by term.

    A least lower bound needs no allowance for the number of groups, but a greatest one does: Bonferroni's,
    over the groups that could be the worst. The same holds for the upper bound, with the sides exchanged.
    A tie that threatens one bound makes the other too cautious, so the two need not halve the 5% as well.
    """
    strata = rows.strata(metric)
    counts = np.bincount(strata) + 2
    after, before = (
        (np.bincount(strata, rows.right(each)) + 1) / counts for each in (rows.after, rows.before)
    )
    after_variance, before_variance = (share * (1 - share) / counts for share in (after, before))
    changes, variances = after[:, None] - before, after_variance[:, None] + before_variance
    own = np.diag_indices(len(counts))
    changes[own], variances[own] = _paired(rows, strata, added=1)

    def margins(shares: np.ndarray, variance: np.ndarray) -> np.ndarray:
        could_be_worst = shares - np.sqrt(variance) <= (shares + np.sqrt(variance)).min()
        return ndtri(1 - 0.05 / max(could_be_worst.sum(), 2)) * np.sqrt(variances)

    return (
        (changes - margins(before, before_variance)).max(axis=1).min(),
        (changes + margins(after, after_variance)).min(axis=0).max(),
    )


def _macro_f1_ends(rows: Answers, metric: str) -> tuple[float, float]:
    """A paired bootstrap over the kinds of rows that F1 tells apart, with `_paired`'s added rows."""
    traits = [rows.gold, rows.before.argmax(axis=1), rows.after.argmax(axis=1)]
    _, places, counts = np.unique(traits, axis=1, return_index=True, return_counts=True)
    kinds = rows[places]
    times = np.random.default_rng(0).multinomial(len(rows), counts / len(rows), RESAMPLES).astype(float)
    changes = kinds.macro_f1(kinds.after, times) - kinds.macro_f1(kinds.before, times)
    classes = np.bincount(rows.strata(metric))
    margin = Z_95 * np.sqrt(changes.var() + (2 / (classes + 2.0) ** 2).sum() / len(classes) ** 2)
    return changes.mean() - margin, changes.mean() + margin
