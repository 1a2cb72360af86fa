"""The net gain: what a model gains beyond what the baseline could, without knowing the shortcut.

Any worse model gains on the rows where a shortcut misleads, if the baseline is below chance there or they are
mostly of one class. So does the baseline itself, with its threshold moved or some of its answers guessed.
"""

from itertools import chain

import numpy as np
from scipy.special import softmax

from simreg.verdict import thresholds
from simreg.verdict.answers import Answers
from simreg.verdict.estimate import RESAMPLES, Z_95, Estimate
from simreg.verdict.intervals import gain

# In units of the baseline's median lead of its answer over the mean logit.
_TEMPERATURES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, np.inf)
# The fractions of the other answers that a push turns into the favoured class.
_PUSHES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
_MOST_CLASSES_FAVOURED = 4


def net_gain_on_whole(rows: Answers, metric: str) -> Estimate:
    """Guessing lifts a group that is below chance. The model's loss says how much guessing it could be."""
    found, chance = gain(rows, metric), 1 / len(np.unique(rows.gold))
    before, after = (rows.score(logits, "balanced_accuracy") for logits in (rows.before, rows.after))
    guessed = np.clip((before - after) / max(before - chance, 1e-9), 0, 1)
    lift = float(100 * guessed * max(chance - rows.score(rows.before, metric), 0))
    return Estimate(found.points - lift, found.low - lift, found.high - lift)


def net_gain_on_hard(ordinary: Answers, hard: Answers, by_class: bool, by_threshold: bool) -> Estimate:
    """Above the best mixture of spoiled baselines that does as well on the ordinary rows.

    `by_class` counts in balanced accuracy. A model that is itself `by_threshold` need only beat guessing.
    """
    both = hard + ordinary
    favoured = np.argsort(-hard.allowed.sum(axis=0), kind="stable")[:_MOST_CLASSES_FAVOURED]
    spoiled = [*_guessing(both), *([] if by_threshold else _thresholds(both, favoured))]
    chances = np.column_stack([both.right(both.after), *spoiled])
    random = np.random.default_rng(0)
    on_hard, on_ordinary = (
        _resampled_means(
            part, 1 / np.bincount(rows.gold)[rows.gold] if by_class else np.ones(len(rows)), random
        )
        for part, rows in zip(np.split(chances, [len(hard)]), (hard, ordinary), strict=True)
    )
    pairs = zip(on_ordinary, on_hard, strict=True)
    found, *others = (y[0] - _best_mixture(x[1:], y[1:], x[0]) for x, y in pairs)
    # A few rows would seem certain without the added term. The best of many noisy marks is too high,
    # by more than resampling shows, and that makes the net gain too low.
    margin = Z_95 * np.sqrt(np.var(others) + 2 / (len(hard) + 2) ** 2)
    return Estimate.of(found, found - margin, found + margin + 3 * max(found - np.mean(others), 0))


def _guessing(rows: Answers) -> list[np.ndarray]:
    """For each spoiled baseline, its chance of being right on each row. The first is unspoiled."""
    logits, allowed = rows.before.astype(np.float64), rows.allowed
    lead = np.median(logits.max(axis=1) - logits.mean(axis=1)) or 1.0
    drawn = ((softmax(logits / (lead * each), axis=1) * allowed).sum(axis=1) for each in _TEMPERATURES)
    return [rows.right(logits), *drawn]


def _thresholds(rows: Answers, favoured: np.ndarray) -> list[np.ndarray]:
    logits, right = rows.before.astype(np.float64), rows.right(rows.before)
    top, chances = logits.max(axis=1), [rows.right(logits + thresholds.as_often(rows))]
    for output in favoured:
        gaps = top - logits[:, output]
        if gaps.any():
            pushes = np.quantile(gaps[gaps > 0], _PUSHES)
            chances += [np.where(gaps <= push, rows.allowed[:, output], right) for push in pushes]
    return chances


def _resampled_means(values: np.ndarray, weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    count = len(values)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    return np.vstack([(times * weights) @ values / (times * weights).sum() for times in chain([1], draws)])


def _best_mixture(ordinary: np.ndarray, hard: np.ndarray, least: float) -> float:
    """The highest score on the hard rows of any mixture that scores `least` on the ordinary ones."""
    enough = ordinary >= min(least, ordinary.max())
    above, below = np.flatnonzero(enough)[:, None], np.flatnonzero(~enough)
    weight = ((ordinary[above] - least) / (ordinary[above] - ordinary[below])).clip(0, 1)
    return float((hard[above] + weight * (hard[below] - hard[above])).max(initial=hard[enough].max()))
