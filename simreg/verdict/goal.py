"""What a repair is to raise, what it may cost, and at which threshold both are counted."""

from dataclasses import dataclass

import numpy as np

from simreg.verdict import thresholds
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.estimate import Estimate

# What `auto`, the audit's recipes and `simreg compare` allow, in points of the development set.
USUAL_MAX_LOSS = 1.5
# The errors that a user may ask to have fewer of, each with the opposite error, which is its price.
HARMS = {"false-positives": "false-negatives", "false-negatives": "false-positives"}
# The fraction of them to take away on the choosing rows, so that a third or more goes on new rows.
_CUT = 0.45
# A cost this many standard errors under its limit is truly under it nine times in ten.
_MARGIN = 1.28


@dataclass(frozen=True)
class Goal:
    # One of a recipe's metrics, one of HARMS, or "closing" for the gap between edited copies.
    metric: str = "accuracy"
    max_loss: float | None = None
    # Whether training balances the classes.
    is_balanced: bool = False
    false_positive_rate: float | None = None
    # The output that flags a row.
    positive: int = 1
    # Whether a stage is scored on development rows while it trains.
    is_watched: bool = False

    @property
    def cost_metric(self) -> str:
        """Always one of the whole model, which a worst group is not."""
        if self.metric in ("balanced_accuracy", "macro_f1"):
            return self.metric
        return "balanced_accuracy" if self.is_balanced else "accuracy"

    @property
    def moves_threshold(self) -> bool:
        return self.false_positive_rate is not None or self.metric in HARMS

    @property
    def needs_choice(self) -> bool:
        return self.max_loss is not None or self.moves_threshold

    def harm_and_price(self, evaluation: Evaluation) -> tuple[Answers, Answers]:
        """The rows that can be harmed, with a listed word if there is a list, and the other class."""
        whole, listed = evaluation.whole, evaluation.listed
        at_risk = whole.allowed[:, self.spared]
        return whole[at_risk if listed is None else at_risk & listed], whole[~at_risk]

    def offsets(self, evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray]:
        """For the baseline and the model: those that set the false-positive rate, or cut the harm."""
        rows = evaluation.outputs[0]
        unmoved = np.zeros(rows.before.shape[1])
        rate = self.false_positive_rate
        if rate is not None:
            negatives = rows[~rows.allowed[:, self.positive]]
            before, after = (
                thresholds.at_rate(x, self.positive, rate) for x in (negatives.before, negatives.after)
            )
            return before, after
        if self.metric in HARMS:
            at_risk, _ = self.harm_and_price(evaluation)
            return unmoved, self.cutting(at_risk, at_risk.after)
        return unmoved, unmoved

    def cutting(self, at_risk: Answers, logits: np.ndarray) -> np.ndarray:
        """The offsets under which these logits do so much less harm than the baseline."""
        errors = int((1 - _CUT) * (~at_risk.right(at_risk.before)).sum())
        return thresholds.giving(logits, 1 - self.spared, errors)

    def at_price(self, others: Answers, logits: np.ndarray, errors: int) -> np.ndarray:
        """The offsets under which these logits make so many errors on the other class."""
        return thresholds.giving(logits, self.spared, min(errors, len(others)))

    @property
    def spared(self) -> int:
        """The output that the harmed rows should get."""
        return self.positive if self.metric == "false-negatives" else 1 - self.positive


def is_affordable(cost: Estimate, max_loss: float | None) -> bool:
    """On the choosing rows."""
    return max_loss is None or cost.points + _MARGIN * cost.standard_error <= max_loss + 1e-6
