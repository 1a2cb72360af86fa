"""The one judge, by which a run, its report, a comparison and `simreg evaluate` all go."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from simreg.verdict import sentences
from simreg.verdict.finding import Finding, pooled
from simreg.verdict.goal import is_affordable, rules_out_twice

Outcome = Literal["helped", "unclear", "hurt", "collapsed"]
BEST_FIRST: tuple[Outcome, ...] = ("helped", "unclear", "hurt", "collapsed")


def outcome_of(finding: Finding, max_loss: float | None, is_chosen: bool = False) -> Outcome:
    """Without `max_loss`, a real gain may cost as many points as it brings.

    A model that `is_chosen` has met the limit with a margin on other rows already, and needs none here.
    """
    if finding.at_chance and not finding.follows_token:
        return "collapsed"
    gain, cost = finding.gain, finding.cost
    if min(finding.net_gain.low, gain.low) <= 0 or finding.at_chance or finding.is_training_set:
        return "hurt" if gain.high < 0 or (cost.low > 0 and cost.points > (max_loss or 0)) else "unclear"
    if max_loss is None:
        return "helped" if cost.points <= gain.points else "hurt" if cost.low > 0 else "unclear"
    is_within = cost.points <= max_loss + 1e-6 if is_chosen else is_affordable(cost, max_loss)
    if is_within and rules_out_twice(cost, max_loss):
        return "helped"
    return "hurt" if cost.low > max_loss else "unclear"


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
    # What `auto` tried, each as a `Candidate`'s fields, and which of them it kept.
    candidates: Sequence[Mapping[str, Any]] = ()
    winner: str | None = None
    # The outcome that an earlier release stored, from intervals that today's rule cannot use.
    stated: Outcome | None = None

    @property
    def finding(self) -> Finding:
        return self.findings[self.development]

    @property
    def outcome(self) -> Outcome:
        if self.stated:
            return self.stated
        if self.rejected:
            whole = outcome_of(self.rejected, self.max_loss)
            has_collapsed = whole == "collapsed" and not self.rejected.baseline_at_chance
            return "hurt" if whole == "hurt" or has_collapsed else "unclear"
        # Swaps are chosen without a margin, since their development sets are small.
        return outcome_of(
            self.finding, self.max_loss, is_chosen=self.share is not None and self.finding.metric != "closing"
        )

    def on(self, name: str) -> "Verdict":
        """As if this evaluation set were the development set."""
        return self if name == self.development else replace(self, development=name, stated=None)

    def helps_within(self, max_loss: float) -> bool:
        is_chosen = self.max_loss is not None and self.max_loss <= max_loss
        return self.outcome == outcome_of(self.finding, max_loss, is_chosen) == "helped"

    def is_as_bad_as(self, outcome: Outcome | None) -> bool:
        return outcome is not None and BEST_FIRST.index(self.outcome) >= BEST_FIRST.index(outcome)

    @property
    def summary(self) -> str:
        return sentences.summary(self)

    @property
    def notes(self) -> list[str]:
        return sentences.notes(self)

    @property
    def advice(self) -> str:
        return sentences.advice(self)

    def to_json(self) -> dict[str, Any]:
        found = self.finding
        return {
            "outcome": self.outcome,
            "summary": self.summary,
            "advice": self.advice,
            "notes": self.notes,
            "warnings": list(self.warnings),
            "metric": found.metric,
            "gain": found.gain.points,
            "interval": [found.gain.low, found.gain.high],
            "cost": found.cost.points,
            "development": self.development,
            "max_loss": self.max_loss,
            "share": self.share,
            "method": self.winner or self.method.get("name"),
            "candidates": list(self.candidates),
            "rejected": self.rejected and asdict(self.rejected),
            "findings": {name: asdict(each) for name, each in self.findings.items()},
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], method: Mapping[str, Any]) -> "Verdict":
        return cls(
            stored["development"],
            {name: Finding.from_json(each) for name, each in stored["findings"].items()},
            stored["max_loss"],
            method,
            stored["warnings"],
            stored["share"],
            Finding.from_json(stored["rejected"]) if stored.get("rejected") else None,
            stored.get("candidates", ()),
            stored.get("method"),
            None if "candidates" in stored else stored["outcome"],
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
            stated=None,
        )
