"""A model's gain over its baseline, and over that baseline spoiled, with paired bootstrap intervals.

Any worse model gains on the rows where a shortcut misleads, if the baseline is below chance there or they are
mostly of one class. So the baseline is spoiled in ways that know nothing of the shortcut: its answers are
drawn at a temperature, or pushed toward one class, up to a random or a constant model. The net gain is what
the model scores on the hard rows above the best mixture of these that does as well on the ordinary rows.
"""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
from scipy.special import softmax

from simreg.data.groups import Groups
from simreg.data.labels import NO_CLASS, LabelMatch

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
    class_of_output: np.ndarray
    # Each row's group, which is its class unless the shortcut is named.
    groups: np.ndarray

    @classmethod
    def of(
        cls, before: np.ndarray, after: np.ndarray, match: LabelMatch, groups: Groups | None = None
    ) -> Self:
        allowed, ids = (
            match.class_of_output == match.gold_ids[:, None],
            groups.ids if groups else match.gold_ids,
        )
        return cls(before, after, allowed, match.gold_ids, match.class_of_output, ids)

    def __len__(self) -> int:
        return len(self.gold)

    def __getitem__(self, rows: np.ndarray) -> "Answers":
        by_row = ("before", "after", "allowed", "gold", "groups")
        return replace(self, **{name: getattr(self, name)[rows] for name in by_row})

    def right(self, logits: np.ndarray) -> np.ndarray:
        return self.allowed[np.arange(len(self)), logits.argmax(axis=1)]

    def score(self, logits: np.ndarray, metric: str) -> float:
        return float(self.scores(logits, metric, np.ones((1, len(self))))[0])

    def scores(self, logits: np.ndarray, metric: str, times: np.ndarray) -> np.ndarray:
        """One for each row of `times`, which says how often each example counts."""
        right, predicted = self.right(logits), self.class_of_output[logits.argmax(axis=1)]
        if metric == "accuracy":
            return times @ right / times.sum(axis=1)
        ids = self.groups if metric == "worst_group" else self.gold
        kinds = np.union1d(ids, predicted[predicted != NO_CLASS]) if metric == "macro_f1" else np.unique(ids)
        members = ids[:, None] == kinds
        hits, totals = times @ (members & right[:, None]), times @ members
        if metric == "macro_f1":
            hits, totals = 2 * hits, totals + times @ (predicted[:, None] == kinds)
        shares = np.ma.masked_equal(totals, 0) ** -1 * hits
        return np.asarray(shares.min(axis=1) if metric == "worst_group" else shares.mean(axis=1))

    def resampled(self, metric: str) -> tuple["Answers", np.ndarray]:
        """One row of each kind that the metric tells apart, and its counts: as they are, then resampled."""
        traits = [self.right(self.after).astype(int) - self.right(self.before)]
        if metric != "accuracy":
            traits += [self.groups, self.before.argmax(axis=1), self.after.argmax(axis=1)]
        _, rows, counts = np.unique(traits, axis=1, return_index=True, return_counts=True)
        draws = np.random.default_rng(0).multinomial(len(self), counts / len(self), _RESAMPLES)
        return self[rows], np.vstack([counts, draws]).astype(float)


def gain(rows: Answers, metric: str = "accuracy") -> Estimate:
    kinds, times = rows.resampled(metric)
    return Estimate.of(kinds.scores(kinds.after, metric, times) - kinds.scores(kinds.before, metric, times))


def net_worst_group_gain(rows: Answers) -> Estimate:
    """Above a baseline that guesses on so many rows that its balanced accuracy is the model's.

    Guessing lifts any group that is below chance.
    """
    kinds, times = rows.resampled("worst_group")
    (worst, balanced), (worst_after, balanced_after) = (
        [kinds.scores(logits, metric, times) for metric in ("worst_group", "balanced_accuracy")]
        for logits in (kinds.before, kinds.after)
    )
    chance = 1 / len(np.unique(rows.gold))
    guessed = ((balanced - balanced_after) / (balanced - chance).clip(min=1e-9)).clip(0, 1)
    return Estimate.of(worst_after - worst - guessed * (chance - worst).clip(min=0))


def net_gain(hard: Answers, ordinary: Answers, by_class: bool = False) -> Estimate:
    """`by_class` counts in balanced accuracy."""
    logits = np.vstack([hard.before, ordinary.before]).astype(np.float64)
    favoured = np.argsort(-hard.allowed.sum(axis=0), kind="stable")[:_MOST_CLASSES_FAVOURED]
    chances = _spoiled(logits, np.vstack([hard.allowed, ordinary.allowed]), favoured)
    chances = np.column_stack([np.append(hard.right(hard.after), ordinary.right(ordinary.after)), chances])
    random = np.random.default_rng(0)
    on_hard, on_ordinary = (
        _resampled_means(
            part, 1 / np.bincount(rows.gold)[rows.gold] if by_class else np.ones(len(rows)), random
        )
        for part, rows in zip(np.split(chances, [len(hard)]), (hard, ordinary), strict=True)
    )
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


def _resampled_means(values: np.ndarray, weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    count = len(values)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
    return np.vstack([(times * weights) @ values / (times * weights).sum() for times in chain([1], draws)])


def _best_mixture(ordinary: np.ndarray, hard: np.ndarray, least: float) -> float:
    """The highest score on the hard rows of any mixture that scores `least` on the ordinary ones."""
    enough = ordinary >= min(least, ordinary.max())
    above, below = np.flatnonzero(enough)[:, None], np.flatnonzero(~enough)
    share = ((ordinary[above] - least) / (ordinary[above] - ordinary[below])).clip(0, 1)
    return float((hard[above] + share * (hard[below] - hard[above])).max(initial=hard[enough].max()))
