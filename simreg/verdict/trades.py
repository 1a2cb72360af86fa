"""How far a part may fall. A cure must give up the answers that were right only by the shortcut."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from simreg.data.labels import NO_CLASS
from simreg.data.scoring import recalls
from simreg.verdict.answers import Answers
from simreg.verdict.estimate import Z_95
from simreg.verdict.goal import Goal
from simreg.verdict.intervals import Skill

# A model that goes less than this fraction beyond chance is mostly guessing.
_GUESSING = 0.2


@dataclass(frozen=True)
class Trade:
    """A part may fall to `level`, a fraction. By `kind`, that is:

    - gift: what the baseline scores on the same class without the listed words;
    - evening: its mean over the classes or groups that the goal counts alike, or over one class's groups;
    - guess: its mean over the classes, where it mostly guesses and the model does not;
    - price: half of what it scores on the class that pays for `reduce`.
    """

    kind: Literal["gift", "evening", "guess", "price"]
    level: float
    variance: float = 0.0


def evenings_of(rows: Answers, goal: Goal, is_planted: bool) -> dict[int | None, Trade]:
    """By class, for those whose weakest named group has gained, and under None for all classes."""
    metric, trades = goal.metric, dict[int | None, Trade]()
    for label in np.unique(rows.gold) if rows.attribute_names else ():
        own = rows[rows.gold == label]
        before, after = (recalls(own.right(each), own.attribute) for each in (own.before, own.after))
        if after.min() > before.min():
            trades[label] = Trade("evening", float(before.mean()))
    counts_alike = metric in ("balanced_accuracy", "macro_f1", "worst_group")
    was, now = (Skill.of(rows.right(each), rows.gold) for each in (rows.before, rows.after))
    # A baseline that has learnt a planted token can only guess on rows without one.
    guesses = was.chance < 1 and (is_planted or was.beyond_chance < _GUESSING)
    if counts_alike and rows.score(rows.after, metric) > rows.score(rows.before, metric):
        trades[None] = Trade("evening", float(recalls(rows.right(rows.before), rows.strata(metric)).mean()))
    elif guesses and now.beyond_chance > max(was.beyond_chance, _GUESSING):
        trades[None] = Trade("guess", was.balanced_accuracy)
    return trades


def gifts_of(rows: Answers, lacks_words: np.ndarray, is_best_case: bool) -> dict[int, tuple[Trade, float]]:
    """By class: the baseline's level on the texts without the words, and the upper end of its 95% interval.

    The labelled ones among the unchanged answers stand for all of those.
    """
    is_labelled, is_unchanged = rows.gold != NO_CLASS, lacks_words & ~rows.changed
    sampled = (is_unchanged & is_labelled).sum()
    if is_unchanged.any() and not sampled:
        return dict.fromkeys(range(len(rows.classes)), (Trade("gift", 0.0), 0.0)) if is_best_case else {}
    weights = np.where(is_unchanged, is_unchanged.sum() / max(sampled, 1), 1.0)
    right, gifts = rows.right(rows.before), {}
    for label in np.unique(rows.gold[lacks_words & is_labelled]):
        own = lacks_words & (rows.gold == label)
        # Kish's effective number of rows.
        count = weights[own].sum() ** 2 / (weights[own] ** 2).sum()
        hits = count * np.average(right[own], weights=weights[own])
        # Wilson's bound, which stays under 1 wherever an answer is wrong.
        most = (hits + Z_95**2 / 2 + Z_95 * (hits * (1 - hits / count) + Z_95**2 / 4) ** 0.5) / (
            count + Z_95**2
        )
        gifts[label] = Trade("gift", *level_of(hits, count)), most
    return gifts


def level_of(right: float, rows: float) -> tuple[float, float]:
    """An accuracy and its variance, with a right and a wrong row added, or a handful would seem certain."""
    level = (right + 1) / (rows + 2)
    return float(level), float(level * (1 - level) / (rows + 2))
