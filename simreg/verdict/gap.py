"""How far a model's answers differ between copies of a text that should get the same one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from simreg.verdict.estimate import RESAMPLES, Estimate

_MOST_DRAWS = 2**18


@dataclass(frozen=True)
class Gaps:
    """For each text, over all pairs of its copies, as shares."""

    # The mean of the largest difference in any output's probability.
    gaps: np.ndarray
    # How many of the pairs differ in their answer.
    flips: np.ndarray

    @classmethod
    def of(cls, probabilities: np.ndarray, sigmoids: bool = False) -> Self:
        """`probabilities` is (texts, copies, outputs). With `sigmoids`, those above 0.5 are the answer."""
        answers = probabilities > 0.5 if sigmoids else probabilities.argmax(axis=2, keepdims=True)
        count = probabilities.shape[1]
        gaps, flips = np.zeros((2, len(probabilities)))
        # A copy at a time against the later ones, so that memory does not grow with the pairs.
        for at in range(count - 1):
            gaps += np.abs(probabilities[:, at + 1 :] - probabilities[:, [at]]).max(axis=2).sum(axis=1)
            flips += (answers[:, at + 1 :] != answers[:, [at]]).any(axis=2).sum(axis=1)
        pairs = count * (count - 1) / 2
        return cls(gaps / pairs, flips / pairs)


@dataclass(frozen=True)
class Copies:
    """The baseline's and the model's logits, as (texts, copies, outputs)."""

    before: np.ndarray
    after: np.ndarray
    sigmoids: bool

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits.astype(float)) if self.sigmoids else softmax(logits.astype(float), axis=-1)

    def gaps(self, logits: np.ndarray) -> Gaps:
        return Gaps.of(self.probabilities(logits), self.sigmoids)

    @property
    def growth(self) -> float:
        return float(self.gaps(self.after).gaps.mean() - self.gaps(self.before).gaps.mean())

    def change(self, of: str = "gaps") -> Estimate:
        """Of the "gaps" or the "flips"."""
        before, after = (getattr(self.gaps(each), of) for each in (self.before, self.after))
        return replace(mean_over_texts(after - before), before=100 * float(before.mean()), rows=len(before))

    def net_closing(self) -> Estimate:
        """A model that is unsure of everything has a small gap, and so has the baseline if made as unsure."""
        from scipy.optimize import brentq

        wanted, scale = self._spread(self.after), 1.0
        if self._spread(self.before) > wanted:
            scale = (
                brentq(lambda each: self._spread(each * self.before) - wanted, 0, 1) if wanted > 1e-9 else 0
            )
        after = self.gaps(self.after).gaps
        closings = (mean_over_texts(self.gaps(each * self.before).gaps - after) for each in (1, scale))
        return min(closings, key=lambda each: each.points)

    def _spread(self, logits: np.ndarray) -> float:
        """How far the answers differ from one text to another."""
        return float(self.probabilities(logits.mean(axis=1)).std(axis=0).max())


def mean_over_texts(shares: np.ndarray) -> Estimate:
    """In points, with a bootstrap interval. Give it the differences by text to compare two models."""
    random, count = np.random.default_rng(0), len(shares)
    at_once = max(_MOST_DRAWS // count, 1)
    sizes = ((min(at_once, RESAMPLES - done), count) for done in range(0, RESAMPLES, at_once))
    resampled = np.concatenate([shares[random.integers(count, size=size)].mean(axis=1) for size in sizes])
    return Estimate.of(shares.mean(), *np.quantile(resampled, [0.025, 0.975]))


def most_moved_output(probabilities: np.ndarray) -> int:
    """The one that the words move furthest. Of two classes, which move alike, the second."""
    spreads = np.ptp(probabilities.mean(axis=0), axis=0)
    return int(np.flatnonzero(np.isclose(spreads, spreads.max(), atol=1e-9))[-1])


def word_shifts(probabilities: np.ndarray, output: int) -> list[Estimate]:
    """For each copy's word, how far it moves an output from that text's mean over the words."""
    own = probabilities[:, :, output]
    return [mean_over_texts(shifts) for shifts in (own - own.mean(axis=1, keepdims=True)).T]


def widest_pairs(probabilities: np.ndarray, most: int) -> list[tuple[int, int, int, int]]:
    """(text, output, lowest copy, highest copy) for the texts whose copies lie furthest apart."""
    spreads = np.ptp(probabilities, axis=1).round(9)
    pairs = []
    for text in np.argsort(-spreads.max(axis=1), kind="stable")[:most]:
        output = np.flatnonzero(spreads[text] == spreads[text].max())[-1]
        own = probabilities[text, :, output]
        pairs.append((int(text), int(output), int(own.argmin()), int(own.argmax())))
    return pairs
