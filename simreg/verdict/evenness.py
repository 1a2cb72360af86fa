"""A model against its baseline on swapped copies, and what that costs on other texts."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, softmax

from simreg.verdict.answers import Answers
from simreg.verdict.gap import Gaps, mean_over_texts
from simreg.verdict.intervals import Estimate, gain


@dataclass(frozen=True)
class Copies:
    """Both models' logits, as (texts, copies, outputs)."""

    before: np.ndarray
    after: np.ndarray
    sigmoids: bool

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits.astype(float)) if self.sigmoids else softmax(logits.astype(float), axis=-1)

    def gaps(self, logits: np.ndarray) -> Gaps:
        return Gaps.of(self.probabilities(logits), self.sigmoids)

    def change(self, of: str = "gaps") -> Estimate:
        """Of the "gaps" or the "flips"."""
        before, after = (getattr(self.gaps(each), of) for each in (self.before, self.after))
        return replace(mean_over_texts(after - before), before=100 * float(before.mean()), rows=len(before))

    def net_closing(self) -> Estimate:
        """A model that is unsure of everything has a small gap, and so has the baseline if made as unsure."""
        wanted = self._spread(self.after)
        scale = 1.0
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


def agreement(before: np.ndarray, after: np.ndarray, sigmoids: bool) -> Estimate:
    """Where there are no labels, the baseline's answers stand for them."""
    first, second = (each > 0 if sigmoids else each.argmax(axis=1, keepdims=True) for each in (before, after))
    is_changed, right = (first != second).any(axis=1), np.zeros(len(before), int)
    choices = np.eye(2)
    rows = Answers(
        choices[right], choices[is_changed.astype(int)], choices[right] > 0, right, np.arange(2), right, ("",)
    )
    return gain(rows)
