"""How far a model's answers differ between copies of a text that should get the same one.

Logits are (texts, copies, outputs) throughout.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal, Self

import numpy as np

from simreg.data.edits import Edit, Ignore, Template
from simreg.data.examples import Examples
from simreg.data.logits import decisions, log_odds, probabilities
from simreg.data.word_list import WordSet
from simreg.verdict.estimate import RESAMPLES, Estimate

Measure = Literal["gaps", "flips", "shifts"]
_MOST_DRAWS = 2**18
_TEXTS_TO_SCREEN = 10


@dataclass(frozen=True)
class Gaps:
    """For each text, the means over all pairs of its copies, as fractions."""

    # The largest difference in any output's probability.
    gaps: np.ndarray
    # Whether the answers differ.
    flips: np.ndarray
    # The gap that their difference in log-odds would make in a text on which the model is undecided.
    shifts: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray, sigmoids: bool) -> Self:
        chances, answers = probabilities(logits, sigmoids), decisions(logits, sigmoids)
        odds, count = deciding_odds(logits, sigmoids), logits.shape[1]
        totals = np.zeros((3, len(logits)))
        # A copy at a time against the later ones, so that memory does not grow with the pairs.
        for at in range(count - 1):
            totals[0] += abs(chances[:, at + 1 :] - chances[:, [at]]).max(axis=2).sum(axis=1)
            totals[1] += (answers[:, at + 1 :] != answers[:, [at]]).any(axis=2).sum(axis=1)
            totals[2] += shift_of(odds[:, at + 1 :] - odds[:, [at]]).max(axis=2).sum(axis=1)
        return cls(*(totals / (count * (count - 1) / 2)))


@dataclass(frozen=True)
class Pair:
    """Two swapped words, or "" and a phrase. Each figure is the baseline's and the model's, in points."""

    names: list[str]
    gap: list[float]
    flips: list[float]
    shift: list[float]


@dataclass(frozen=True)
class Copies:
    """The baseline's and the model's logits."""

    before: np.ndarray
    after: np.ndarray
    sigmoids: bool
    # Where every text has its copies in one order: their words, of which "" is the text without any phrase.
    names: Sequence[str] = ()

    def by_text(self, logits: np.ndarray, measure: Measure = "gaps") -> np.ndarray:
        return getattr(Gaps.of(logits, self.sigmoids), measure)

    def means(self, measure: Measure = "gaps") -> list[float]:
        """The baseline's and the model's, in points."""
        return [100 * float(self.by_text(each, measure).mean()) for each in (self.before, self.after)]

    def change(self, measure: Measure = "gaps") -> Estimate:
        before, after = (self.by_text(each, measure) for each in (self.before, self.after))
        return replace(mean_over_texts(after - before), before=100 * float(before.mean()), rows=len(before))

    def net_closing(self, measure: Measure = "gaps") -> Estimate:
        """A model that is unsure of everything has a small gap, and so has the baseline if made as unsure."""
        from scipy.optimize import brentq

        wanted, scale = self._spread(self.after), 1.0
        if self._spread(self.before) > wanted:
            scale = (
                brentq(lambda each: self._spread(each * self.before) - wanted, 0, 1) if wanted > 1e-9 else 0
            )
        after = self.by_text(self.after, measure)
        closings = (mean_over_texts(self.by_text(x * self.before, measure) - after) for x in (1, scale))
        return min(closings, key=lambda each: each.points)

    @property
    def pairs(self) -> list["Copies"]:
        """Each phrase against the text without any, or else each word against each other."""
        count, has_bare = len(self.names), "" in self.names
        return [
            Copies(self.before[:, both], self.after[:, both], self.sigmoids, [self.names[x] for x in both])
            for both in map(list, combinations(range(count), 2))
            if both[0] == 0 or not has_bare
        ]

    def as_pair(self) -> Pair:
        return Pair([*self.names], self.means("gaps"), self.means("flips"), self.means("shifts"))

    def _spread(self, logits: np.ndarray) -> float:
        """How far the answers differ from one text to another, as they should be: without the phrases."""
        right = logits[:, 0] if "" in self.names else logits.mean(axis=1)
        return float(probabilities(right, self.sigmoids).std(axis=0).max())


def deciding_odds(logits: np.ndarray, sigmoids: bool) -> np.ndarray:
    """The log-odds of every sigmoid, or else of the class that leads in each text."""
    leading = logits.mean(axis=1, keepdims=True).argmax(axis=2, keepdims=True)
    odds = log_odds(logits, sigmoids)
    return odds if sigmoids else np.take_along_axis(odds, leading, axis=2)


def shift_of(difference: np.ndarray) -> np.ndarray:
    """sigmoid(d / 2) − sigmoid(−d / 2), for a difference d in log-odds."""
    return np.tanh(abs(difference) / 4)


def copies_of(templates: Sequence[Template], sets: Sequence[WordSet]) -> Examples:
    return Examples.from_rows("the edited copies", [each.filled(x) for each in templates for x in sets])


def strongest_sets(
    edit: Edit,
    sets: Sequence[WordSet],
    templates: Sequence[Template],
    logits_of: Callable[[Examples], np.ndarray],
    sigmoids: bool,
    count: int,
) -> list[WordSet]:
    """So many of a list: the text without phrases or the most ordinary word, and those furthest from that.

    Every entry is tried in a few texts, since one that a draw left out could be the one that flips answers.
    """
    if len(sets) <= count:
        return [*sets]
    some = [templates[at] for at in np.random.default_rng(0).permutation(len(templates))[:_TEXTS_TO_SCREEN]]
    odds = deciding_odds(logits_of(copies_of(some, sets)).reshape(len(some), len(sets), -1), sigmoids)
    centre = odds[:, :1] if isinstance(edit, Ignore) else np.median(odds, axis=1, keepdims=True)
    order = np.argsort(shift_of(odds - centre).max(axis=2).mean(axis=0), kind="stable")
    return [sets[at] for at in sorted([order[0], *order[1 - count :]])]


def mean_over_texts(fractions: np.ndarray) -> Estimate:
    """In points, with a bootstrap interval. Give it the differences by text to compare two models."""
    random, count = np.random.default_rng(0), len(fractions)
    at_once = max(_MOST_DRAWS // count, 1)
    sizes = ((min(at_once, RESAMPLES - done), count) for done in range(0, RESAMPLES, at_once))
    resampled = np.concatenate([fractions[random.integers(count, size=size)].mean(axis=1) for size in sizes])
    return Estimate.of(fractions.mean(), *np.quantile(resampled, [0.025, 0.975]))


def widest_pairs(chances: np.ndarray, most: int) -> list[tuple[int, int, int, int]]:
    """(text, output, lowest copy, highest copy) for the texts whose copies' probabilities differ most."""
    spreads = np.ptp(chances, axis=1).round(9)
    pairs = []
    for text in np.argsort(-spreads.max(axis=1), kind="stable")[:most]:
        output = np.flatnonzero(spreads[text] == spreads[text].max())[-1]
        own = chances[text, :, output]
        pairs.append((int(text), int(output), int(own.argmin()), int(own.argmax())))
    return pairs
