"""A model's gain over its baseline, and over that baseline spoiled, with paired bootstrap intervals.

Any worse model gains on the rows where a shortcut misleads, if the baseline is below chance there or they are
mostly of one class. So the baseline is spoiled in ways that know nothing of the shortcut: its answers are
drawn at a temperature, or pushed toward one class, up to a random or a constant model. The net gain is what
the model scores on the hard rows above the best mixture of these that does as well on the ordinary rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from simreg.data.labels import LabelMatch

_RESAMPLES = 1000
# In units of the baseline's median lead of its answer over the mean logit.
_TEMPERATURES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, np.inf)
# The shares of the other answers that a push turns into the favoured class.
_PUSHES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
_MOST_CLASSES_FAVOURED = 4


@dataclass(frozen=True)
class Estimate:
    """In points, with the ends of the 95% interval."""

    points: float
    low: float
    high: float

    @classmethod
    def of(cls, shares: np.ndarray) -> Self:
        """The first is from the rows as they are, and the others from resamples."""
        return cls(*(round(100 * float(x), 6) for x in (shares[0], *np.quantile(shares[1:], [0.025, 0.975]))))

    def __neg__(self) -> "Estimate":
        return Estimate(0 - self.points, 0 - self.high, 0 - self.low)


@dataclass(frozen=True)
class Answers:
    """The baseline's and the model's logits for some rows, and which outputs would be right on each."""

    before: np.ndarray
    after: np.ndarray
    allowed: np.ndarray
    gold: np.ndarray

    @classmethod
    def of(cls, before: np.ndarray, after: np.ndarray, match: LabelMatch) -> Self:
        return cls(before, after, match.class_of_output == match.gold_ids[:, None], match.gold_ids)

    def __len__(self) -> int:
        return len(self.gold)

    def __getitem__(self, rows: np.ndarray) -> "Answers":
        return Answers(self.before[rows], self.after[rows], self.allowed[rows], self.gold[rows])

    def right(self, logits: np.ndarray) -> np.ndarray:
        return self.allowed[np.arange(len(self)), logits.argmax(axis=1)]


def gain(rows: Answers) -> Estimate:
    """Only the numbers of fixed and broken rows matter, so those are what is resampled."""
    change = rows.right(rows.after).astype(int) - rows.right(rows.before)
    counts = np.bincount(change + 1, minlength=3)
    draws = np.vstack(
        [counts, np.random.default_rng(0).multinomial(len(rows), counts / len(rows), _RESAMPLES)]
    )
    return Estimate.of((draws[:, 2] - draws[:, 0]) / len(rows))


def net_gain(hard: Answers, ordinary: Answers) -> Estimate:
    logits = np.vstack([hard.before, ordinary.before]).astype(np.float64)
    favoured = np.argsort(-hard.allowed.sum(axis=0), kind="stable")[:_MOST_CLASSES_FAVOURED]
    chances = _spoiled(logits, np.vstack([hard.allowed, ordinary.allowed]), favoured)
    chances = np.column_stack([np.append(hard.right(hard.after), ordinary.right(ordinary.after)), chances])
    random = np.random.default_rng(0)
    on_hard, on_ordinary = (_resampled_means(part, random) for part in np.split(chances, [len(hard)]))
    return Estimate.of(
        np.array(
            [y[0] - _best_mixture(x[1:], y[1:], x[0]) for x, y in zip(on_ordinary, on_hard, strict=True)]
        )
    )


def _spoiled(logits: np.ndarray, allowed: np.ndarray, favoured: np.ndarray) -> np.ndarray:
    """(rows, models): the chance that each spoiled baseline is right. The first is unspoiled."""
    top, right = logits.max(axis=1), allowed[np.arange(len(logits)), logits.argmax(axis=1)]
    lead = np.median(top - logits.mean(axis=1)) or 1.0
    chances = [right, *((softmax(logits / (lead * t), axis=1) * allowed).sum(axis=1) for t in _TEMPERATURES)]
    for output in favoured:
        if (gaps := top - logits[:, output]).any():
            pushes = np.quantile(gaps[gaps > 0], _PUSHES)
            chances += [np.where(gaps <= push, allowed[:, output], right) for push in pushes]
    return np.column_stack(chances)


def _resampled_means(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    count = len(values)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
    return np.vstack([values.mean(axis=0), *(times @ values / count for times in draws)])


def _best_mixture(ordinary: np.ndarray, hard: np.ndarray, least: float) -> float:
    """The highest score on the hard rows of any mixture that scores `least` on the ordinary ones."""
    enough = ordinary >= min(least, ordinary.max())
    above, below = np.flatnonzero(enough)[:, None], np.flatnonzero(~enough)
    share = ((ordinary[above] - least) / (ordinary[above] - ordinary[below])).clip(0, 1)
    return float((hard[above] + share * (hard[below] - hard[above])).max(initial=hard[enough].max()))
