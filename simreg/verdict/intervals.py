"""A model's gain over its baseline on the same rows, with a 95% interval that holds for few rows too."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from simreg.data.scoring import recalls
from simreg.verdict.answers import Answers
from simreg.verdict.estimate import RESAMPLES, Z_95, Estimate

# The upper end keeps a few dozen rows from calling a fair model collapsed.
_NEAR_CHANCE = 0.02, 0.05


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

    @property
    def beyond_chance(self) -> float:
        """From 0 at chance to 1 where every answer is right. Rows of one class give their accuracy."""
        return (
            (self.balanced_accuracy - self.chance) / (1 - self.chance)
            if self.chance < 1
            else self.balanced_accuracy
        )

    @property
    def is_below_chance(self) -> bool:
        return self.balanced_accuracy < self.chance - max(3 * self.standard_error, _NEAR_CHANCE[1])

    def is_near_chance(self, least: float, most: float) -> bool:
        """Near is two standard errors, held between `least` and `most`. Rows of one class cannot tell."""
        margin = min(max(2 * self.standard_error, least), most)
        return self.chance < 1 and self.balanced_accuracy <= self.chance + margin


def is_at_chance(rows: Answers, logits: np.ndarray) -> bool:
    return Skill.of(rows.right(logits), rows.gold).is_near_chance(*_NEAR_CHANCE)


def gain(rows: Answers, metric: str = "accuracy") -> Estimate:
    before = rows.score(rows.before, metric)
    change = rows.score(rows.after, metric) - before
    ends = {"worst_group": _worst_group_ends, "macro_f1": _macro_f1_ends}.get(metric, _mean_ends)(
        rows, metric
    )
    return replace(Estimate.of(change, *ends), before=round(100 * before, 6), rows=len(rows))


def paired_change(fixed: Any, broken: Any, rows: Any, added: float = 1) -> tuple[Any, Any]:
    """A change in accuracy and its variance, as in Bonett and Price (2012), for counts or arrays of them.

    It adds so many fixed rows and as many broken ones, or a handful of rows would seem certain.
    """
    rows = rows + 2 * added
    change = (fixed - broken) / rows
    return change, ((fixed + broken + 2 * added) / rows - change**2) / rows


def _paired(rows: Answers, strata: np.ndarray, added: float) -> tuple[np.ndarray, np.ndarray]:
    before, after = rows.right(rows.before), rows.right(rows.after)
    fixed, broken = (np.bincount(strata, each) for each in (after & ~before, before & ~after))
    return paired_change(fixed, broken, np.bincount(strata), added)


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
    after_variance, before_variance = (each * (1 - each) / counts for each in (after, before))
    changes, variances = after[:, None] - before, after_variance[:, None] + before_variance
    own = np.diag_indices(len(counts))
    changes[own], variances[own] = _paired(rows, strata, added=1)

    def margins(levels: np.ndarray, variance: np.ndarray) -> np.ndarray:
        could_be_worst = levels - np.sqrt(variance) <= (levels + np.sqrt(variance)).min()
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
