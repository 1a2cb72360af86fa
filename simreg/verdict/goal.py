"""What a repair is to raise, what it may cost, and at which threshold both are counted."""

from dataclasses import dataclass

import numpy as np

from simreg.verdict import thresholds
from simreg.verdict.answers import Answers
from simreg.verdict.intervals import Estimate

# What `auto`, the audit's recipes and `simreg compare` allow, in points of the development set.
USUAL_MAX_LOSS = 1.5
# A cost this many standard errors under its limit is truly under it nine times in ten.
_MARGIN = 1.28
# The end of a 99% interval.
_FAR_MARGIN = 2.58


@dataclass(frozen=True)
class Goal:
    metric: str = "accuracy"
    max_loss: float | None = None
    # Whether training balances the classes.
    is_balanced: bool = False
    false_positive_rate: float | None = None
    # The output that such a rate flags.
    positive: int = 1

    @property
    def cost_metric(self) -> str:
        """Always one of the whole model, which a worst group is not."""
        if self.metric in ("balanced_accuracy", "macro_f1"):
            return self.metric
        return "balanced_accuracy" if self.is_balanced else "accuracy"

    @property
    def needs_choice(self) -> bool:
        return self.max_loss is not None or self.false_positive_rate is not None

    def offsets(self, rows: Answers) -> tuple[np.ndarray, np.ndarray]:
        """Those that put the baseline and the model at the false-positive rate, if there is one."""
        if (rate := self.false_positive_rate) is None:
            return np.zeros(rows.before.shape[1]), np.zeros(rows.before.shape[1])
        negatives = rows[~rows.allowed[:, self.positive]]
        before, after = (
            thresholds.at_rate(x, self.positive, rate) for x in (negatives.before, negatives.after)
        )
        return before, after


def is_affordable(cost: Estimate, max_loss: float | None) -> bool:
    return max_loss is None or cost.points + _MARGIN * cost.standard_error <= max_loss + 1e-6


def rules_out_twice(cost: Estimate, max_loss: float) -> bool:
    """On few rows only a large gain stands out, and that is the very one whose cost was underrated."""
    return cost.points + _FAR_MARGIN * cost.standard_error <= 2 * max_loss + 1e-6
