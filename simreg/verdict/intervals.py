"""A model's gain over its baseline on the same rows, with a 95% interval that holds for few rows too."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from simreg.data.scoring import recalls
from simreg.verdict.answers import Answers
from simreg.verdict.estimate import RESAMPLES, Z_95, Estimate


@dataclass(frozen=True)
class Skill:
    """Whether predictions tell the classes apart. A constant model's balanced accuracy is 1 / K."""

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


def gain(rows: Answers, metric: str = "accuracy") -> Estimate:
    before = rows.score(rows.before, metric)
    change = rows.score(rows.after, metric) - before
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
