"""The one judge, by which a run, its report, a comparison and `simreg evaluate` all go."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from simreg.verdict.estimate import Estimate
from simreg.verdict.finding import Finding, pooled
from simreg.verdict.gap import Pair
from simreg.verdict.goal import USUAL_MAX_LOSS
from simreg.verdict.parts import doubtful, fallen

Outcome = Literal["helped", "unclear", "hurt", "collapsed"]
BEST_FIRST: tuple[Outcome, ...] = ("helped", "unclear", "hurt", "collapsed")
Gate = Literal["passed", "failed", "too few rows"]
# In points. No number of rows could rule out twice a limit of 0.
_LEAST_RULED_OUT = 0.5
# Any added words make a gap and a shift of about so many points, and flip fewer answers than this percentage.
_ANY_GAP, _ANY_SHIFT, _MANY_FLIPS = 5.0, 15.0, 15.0
# In points: how far the gap of an earlier mend may grow, and the least contrast that is worth keeping.
_KEPT_GAP, _LEAST_CONTRAST = 1.0, 5.0


def outcome_of(finding: Finding, max_loss: float | None) -> Outcome:
    """Where labels are missing, a model has helped only in the worst case, and hurt only in the best."""
    if finding.has_no_skill:
        return "hurt" if finding.is_inverted else "collapsed"
    if does_harm(finding.at_best, max_loss):
        return "hurt"
    return "helped" if has_gained(finding) and is_safe(finding, max_loss) else "unclear"


def has_gained(finding: Finding) -> bool:
    is_clear = min(finding.net_gain.low, finding.gain.low) > 0
    return is_clear and not (finding.at_chance or finding.is_training_set or uncured(finding))


def does_harm(finding: Finding, max_loss: float | None) -> bool:
    """Without `max_loss`, a real gain may cost as many points as it brings."""
    cost, limit, is_paid_for = finding.cost, limit_of_parts(finding, max_loss), has_gained(finding)
    allowed = finding.gain.points if max_loss is None and is_paid_for else max_loss or 0
    is_costly = cost.points > allowed and cost.low > ((max_loss or 0) if is_paid_for else 0)
    # The worst group is a part, and has a part's limit.
    is_worse = finding.gain.high < (-limit if finding.metric == "worst_group" else 0)
    return is_costly or is_worse or has_lost_a_cure(finding.changes) or bool(fallen(finding.parts, limit))


def is_safe(finding: Finding, max_loss: float | None) -> bool:
    """The cost meets the limit, and the rows rule out both twice that cost and the ruin of any part."""
    limit = limit_of_parts(finding, max_loss)
    is_cheap = (
        finding.cost.points <= finding.gain.points if max_loss is None else is_within(finding, max_loss)
    )
    return is_cheap and not (fallen(finding.parts, limit) or doubtful(finding.parts, limit))


def limit_of_parts(finding: Finding, max_loss: float | None) -> float:
    """Without `max_loss`, a part may lose as much as the whole does."""
    return max(USUAL_MAX_LOSS, finding.cost.points) if max_loss is None else max_loss


def is_within(finding: Finding, max_loss: float) -> bool:
    cost = finding.cost
    # Half a row more, since with few broken answers the interval is a little short.
    return cost.points <= max_loss + 1e-6 and cost.high + 50 / (cost.rows or math.inf) <= _ruled_out(max_loss)


def uncured(finding: Finding) -> list[Pair]:
    """Any words can be made to matter a little less at no cost, also those that decide the label."""
    return [
        each
        for each in finding.pairs
        if each.gap[1] > max(each.gap[0] / 2, _ANY_GAP)
        or each.shift[1] > max(each.shift[0] / 2, _ANY_SHIFT)
        or each.flips[1] >= _MANY_FLIPS
    ]


def has_lost_a_cure(changes: Mapping[str, Estimate]) -> bool:
    """Whether an earlier mend's gap is back, or two different listed words no longer differ in a pair."""
    kept, contrast = changes.get("kept_gap"), changes.get("contrast")
    is_blurred = contrast and -contrast.points > max((contrast.before or 0) / 2, _LEAST_CONTRAST)
    return bool(is_blurred or (kept and kept.points > _KEPT_GAP))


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
    # Where the model's was moved: it flags a text whose probability was above this before the move.
    threshold: float | None = None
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
    def shown(self) -> Finding:
        """The finding that the outcome rests on."""
        return self.rejected or self.finding

    @property
    def part_limit(self) -> float:
        return limit_of_parts(self.shown, self.max_loss)

    @property
    def outcome(self) -> Outcome:
        if self.stored_outcome:
            return self.stored_outcome
        outcome = outcome_of(self.shown, self.max_loss)
        if self.rejected:
            has_collapsed = outcome == "collapsed" and not self.rejected.baseline_at_chance
            return "hurt" if outcome == "hurt" or has_collapsed else "unclear"
        return outcome

    @property
    def is_accepted(self) -> bool:
        """Whether model/ holds the repair."""
        return self.outcome == "helped" if self.stored_acceptance is None else self.stored_acceptance

    @property
    def wants_labels(self) -> bool:
        """Whether more labels could make it "helped"."""
        found, best = self.finding, self.finding.best_case
        if self.outcome != "unclear" or self.rejected or best is None or not has_gained(best):
            return False
        return bool(found.unsettled) or (is_safe(best, self.max_loss) and not is_safe(found, self.max_loss))

    def gate(self, fail_on: Outcome) -> Gate:
        """For CI. A model passes "hurt" only where the rows could have shown that it hurts."""
        if BEST_FIRST.index(self.outcome) >= BEST_FIRST.index(fail_on):
            lacks_labels = self.outcome == "unclear" and (self.finding.unsettled or self.wants_labels)
            return "too few rows" if lacks_labels else "failed"
        if fail_on == "collapsed":
            return "failed" if self.finding.is_inverted and self.finding.has_no_skill else "passed"
        # A stored outcome may be kinder than today's.
        if fallen(self.finding.at_best.parts, self.part_limit):
            return "failed"
        return "passed" if self.outcome == "helped" or is_safe(self.finding, self.limit) else "too few rows"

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
            stored["threshold"],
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
            threshold=None,
            stored_outcome=None,
            stored_acceptance=None,
        )
