"""The one judge, by which a run, its report, a comparison and `simreg evaluate` all go."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from simreg.verdict.finding import Finding, has_lost_a_cure, pooled
from simreg.verdict.goal import USUAL_MAX_LOSS

Outcome = Literal["helped", "unclear", "hurt", "collapsed"]
BEST_FIRST: tuple[Outcome, ...] = ("helped", "unclear", "hurt", "collapsed")
Gate = Literal["passed", "failed", "too few rows"]
# Among the texts with a listed word, one broken answer may be chance, whatever their number.
_LEAST_BROKEN = 1.5
# In points. No number of rows could rule out twice a limit of 0.
_LEAST_RULED_OUT = 0.5
# Words that decide more of the answers than this are more likely the task than a shortcut.
_MOST_CHANGED = 0.2
# In points, and in percent. Any added words move a model about so far, and flip some answers.
_LEAST_GAP, _MANY_FLIPS = 5.0, 15.0


def outcome_of(finding: Finding, max_loss: float | None) -> Outcome:
    """Without `max_loss`, a real gain may cost as many points as it brings.

    Where changed answers lack labels, a model has helped only in the worst case, and hurt only in the best.
    """
    worst = _outcome(finding, max_loss)
    if finding.best_case is None or worst == "helped":
        return worst
    return "hurt" if _outcome(finding.best_case, max_loss) == "hurt" else "unclear"


def _outcome(finding: Finding, max_loss: float | None) -> Outcome:
    if finding.at_chance and not finding.follows_token:
        return "collapsed"
    gain, cost, listed = finding.gain, finding.cost, finding.listed_cost
    if has_lost_a_cure(finding.changes) or (listed and listed.low > (max_loss or 0)):
        return "hurt"
    if not has_gained(finding):
        return "hurt" if gain.high < 0 or (cost.low > 0 and cost.points > (max_loss or 0)) else "unclear"
    if max_loss is None:
        return "helped" if cost.points <= gain.points else "hurt" if cost.low > 0 else "unclear"
    if is_within(finding, max_loss) and not harms_listed_texts(finding, max_loss):
        return "helped"
    return "hurt" if cost.low > max_loss else "unclear"


def has_gained(finding: Finding) -> bool:
    is_clear = min(finding.net_gain.low, finding.gain.low) > 0
    return is_clear and not (finding.at_chance or finding.is_training_set or leaves_most_of_a_gap(finding))


def leaves_most_of_a_gap(finding: Finding) -> bool:
    """Any words can be made to matter a little less at no cost, also those that decide the label."""
    least = {"gap": _LEAST_GAP, "phrase_gap": _LEAST_GAP, "flips": _MANY_FLIPS}
    changes = ((each, least[name]) for name, each in finding.changes.items() if name in least)
    return any((each.before or 0) >= size and -each.points < (each.before or 0) / 2 for each, size in changes)


def is_within(finding: Finding, max_loss: float) -> bool:
    """The cost meets the limit, and there are rows enough to rule out twice as much."""
    cost = finding.cost
    # Half a row more, since with few broken answers the interval is a little short.
    return cost.points <= max_loss + 1e-6 and cost.high + 50 / (cost.rows or math.inf) <= _ruled_out(max_loss)


def harms_listed_texts(finding: Finding, max_loss: float) -> bool:
    """That is where a bad list does its harm, which the whole set would hide."""
    cost = finding.listed_cost
    return bool(cost and cost.points > 2 * max_loss and cost.points / 100 * (cost.rows or 0) > _LEAST_BROKEN)


def rows_needed(finding: Finding, max_loss: float) -> int:
    """About so many would rule out twice the limit, if the cost is within it."""
    cost = finding.cost
    room = _ruled_out(max_loss) - min(max(cost.points, 0), max_loss)
    rows = (cost.rows or 1) * max((cost.high - cost.points) / room, 1.2) ** 2
    digits = max(int(math.log10(rows)) - 1, 0)
    return math.ceil(rows / 10**digits) * 10**digits


def _ruled_out(max_loss: float) -> float:
    return max(2 * max_loss, _LEAST_RULED_OUT)


@dataclass(frozen=True)
class Verdict:
    development: str
    # One for each evaluation set, as if it were the development set.
    findings: Mapping[str, Finding]
    max_loss: float | None = None
    # The recipe's method section. Empty for two models that no run made.
    method: Mapping[str, Any] = field(default_factory=dict)
    # Raised during the run, and likely to explain a bad outcome.
    warnings: Sequence[str] = ()
    # How far `max_loss` let the model move from the baseline, from 0 to 1.
    share: float | None = None
    # Where that share is 0, what the whole repair would have done.
    rejected: Finding | None = None
    # What `auto` tried, and which of them it kept.
    candidates: Sequence[Mapping[str, Any]] = ()
    winner: str | None = None
    # Whether both models' thresholds were set for a false-positive rate.
    is_at_rate: bool = False
    # The file of the rows whose labels would settle it.
    to_label: str | None = None
    # As a run has stored them. A later rule changes neither.
    stored_outcome: Outcome | None = None
    stored_acceptance: bool | None = None

    @property
    def finding(self) -> Finding:
        return self.findings[self.development]

    @property
    def limit(self) -> float:
        return USUAL_MAX_LOSS if self.max_loss is None else self.max_loss

    @property
    def outcome(self) -> Outcome:
        if self.stored_outcome:
            return self.stored_outcome
        outcome = outcome_of(self.rejected or self.finding, self.max_loss)
        if self.rejected:
            has_collapsed = outcome == "collapsed" and not self.rejected.baseline_at_chance
            return "hurt" if outcome == "hurt" or has_collapsed else "unclear"
        return outcome

    @property
    def is_accepted(self) -> bool:
        """Whether the model is the one to use."""
        if self.stored_acceptance is not None:
            return self.stored_acceptance
        return self.outcome == "helped" or self.is_as_ordered

    @property
    def is_as_ordered(self) -> bool:
        """Whether listed words no longer matter, as asked, and a proof lacks only rows or labels.

        Such a repair must change answers on texts with those words. Only labels tell a good list from a bad.
        """
        found, best, likely = self.finding, self.finding.best_case, self.finding.likely_cost
        if self.outcome != "unclear" or self.rejected or found.metric != "closing" or not has_gained(found):
            return False
        if best is None or likely is None:
            return found.cost.points <= 1e-6 and not (found.fallen or harms_listed_texts(found, self.limit))
        labels_show_harm = found.cost.points + best.cost.points > 1e-6
        is_slight = (found.changed_answers or 0) <= _MOST_CHANGED * (found.cost.rows or 0)
        return is_slight and likely.points <= self.limit and not labels_show_harm

    @property
    def wants_labels(self) -> bool:
        """Whether labels for the changed answers could make it "helped"."""
        best = self.finding.best_case
        return self.outcome == "unclear" and not self.rejected and best is not None and has_gained(best)

    def gate(self, fail_on: Outcome) -> Gate:
        """For CI. A model passes "hurt" only where the rows could have shown that it hurts."""
        found = self.finding
        if BEST_FIRST.index(self.outcome) >= BEST_FIRST.index(fail_on):
            return "too few rows" if self.outcome == "unclear" and found.unsettled else "failed"
        if fail_on == "collapsed":
            return "passed"
        if (found.best_case or found).fallen:
            return "failed"
        is_known = self.outcome == "helped" or is_within(found, self.limit)
        return "passed" if is_known and not found.fallen else "too few rows"

    def on(self, name: str) -> "Verdict":
        """As if this evaluation set were the development set."""
        if name == self.development:
            return self
        return replace(self, development=name, stored_outcome=None, stored_acceptance=None)

    def helps_within(self, max_loss: float) -> bool:
        return self.outcome == outcome_of(self.finding, max_loss) == "helped"

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], method: Mapping[str, Any]) -> "Verdict":
        return cls(
            stored["development"],
            {name: Finding.from_json(each) for name, each in stored["findings"].items()},
            stored["max_loss"],
            method,
            stored["warnings"],
            stored["share"],
            Finding.from_json(stored["rejected"]) if stored["rejected"] else None,
            stored["candidates"],
            stored["method"],
            stored["at_rate"],
            stored["to_label"],
            stored["outcome"],
            stored["accepted"],
        )

    @classmethod
    def over_seeds(cls, verdicts: Sequence["Verdict"]) -> "Verdict":
        if len(verdicts) == 1:
            return verdicts[0]
        first, shares = verdicts[0], [each.share for each in verdicts if each.share is not None]
        rejected = [each.rejected for each in verdicts if each.rejected]
        return replace(
            first,
            findings={name: pooled([each.findings[name] for each in verdicts]) for name in first.findings},
            warnings=next((each.warnings for each in verdicts if each.warnings), ()),
            share=fmean(shares) if shares else None,
            rejected=pooled(rejected) if len(rejected) == len(verdicts) else None,
            candidates=(),
            stored_outcome=None,
            stored_acceptance=None,
        )
