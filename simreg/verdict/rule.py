"""The one rule by which a run, its report and a comparison judge a model, and the words for its result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from simreg.data.scoring import METRIC_NAMES
from simreg.verdict.bootstrap import Estimate
from simreg.verdict.finding import CONFLICTING, Finding, pooled

Outcome = Literal["helped", "unclear", "hurt", "collapsed"]
BEST_FIRST: tuple[Outcome, ...] = ("helped", "unclear", "hurt", "collapsed")
# What the audit's recipes and `simreg compare` allow, in points of the development set.
USUAL_MAX_LOSS = 1.5


def outcome_of(finding: Finding, max_loss: float | None) -> Outcome:
    """Without `max_loss`, a real gain may cost as many points as it brings."""
    if finding.at_chance and not finding.follows_token:
        return "collapsed"
    is_real = _has_real_gain(finding)
    limit = max_loss if max_loss is not None else finding.gain.points if is_real else 0.0
    if finding.cost.points <= limit + 1e-6:
        return "helped" if is_real else "hurt" if finding.gain.high < 0 else "unclear"
    return "hurt" if finding.cost.low > 0 or finding.gain.high < 0 else "unclear"


@dataclass(frozen=True)
class Verdict:
    development: str
    # One for each evaluation set, as if it were the development set.
    findings: Mapping[str, Finding]
    max_loss: float | None
    # The recipe's method section.
    method: Mapping[str, Any]
    # Raised during the run, and likely to explain a bad outcome.
    warnings: Sequence[str] = ()
    # How far `max_loss` let the model move from the baseline, from 0 to 1.
    share: float | None = None

    @property
    def finding(self) -> Finding:
        return self.findings[self.development]

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.finding, self.max_loss)

    @property
    def summary(self) -> str:
        found, outcome = self.finding, self.outcome
        if outcome == "collapsed":
            return f"Collapsed: the model does no better than chance on {found.set}."
        label = outcome.capitalize()
        if found.metric != "accuracy":
            label += f", in {METRIC_NAMES[found.metric]}"
        is_part = found.hard_rows == CONFLICTING.format(found.set)
        change = f"{_signed(-found.cost)} on {'all of ' * is_part}{found.set}"
        if found.hard_rows == found.set:
            return f"{label}: {change}."
        rows = f"the bias-conflicting rows of {found.set}" if is_part else found.hard_rows
        return f"{label}: {_signed(found.gain)} on {rows}, and {change}."

    @property
    def advice(self) -> str:
        found, outcome = self.finding, self.outcome
        if outcome == "helped":
            if self.max_loss is None and found.cost.points > USUAL_MAX_LOSS:
                return "Use the model if that cost is acceptable, or set max_loss to pay less."
            return "Use the model, and confirm the gain on other seeds with `simreg compare`."
        if found.baseline_at_chance:
            return "The baseline is at chance too, so first raise train.epochs or change train.lr."
        if found.is_training_set:
            return "These are the training rows, which cannot show a gain: put held-out rows under data.eval."
        if self.warnings:
            return "Keep the baseline, and train again once the warning below is dealt with."
        return f"Keep the baseline{self._next_try()}."

    @property
    def notes(self) -> list[str]:
        """What qualifies the summary."""
        found, notes = self.finding, []
        if self.outcome != "collapsed" and found.gain.points > 0 and found.net_gain != found.gain:
            notes.append(f"Beyond what a merely worse model would gain there: {_signed(found.net_gain)}.")
        if found.metric == "worst_group":
            notes.append(
                f"Balanced accuracy on {found.set}: {round(found.balanced_gain, 1) + 0.0:+.1f} points."
            )
        if found.at_chance and found.follows_token:
            notes.append("Without the planted token the model is at chance: it has not learnt the task.")
        if self.share == 1:
            notes.append(f"The whole repair fitted within max_loss: {self.max_loss:g}.")
        elif self.share is not None:
            notes.append(
                f"max_loss: {self.max_loss:g} kept {self.share:.0%} of the repair. The rows of {found.set} "
                "chose that share, so new rows may cost a little more."
            )
        return notes + [
            f"It is clearly worse than the baseline on {name}: {_signed(-other.cost)}."
            for name, other in self.findings.items()
            if name != found.set and other.cost.low > 0 and self.outcome == "helped"
        ]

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
            "findings": {name: asdict(each) for name, each in self.findings.items()},
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], method: Mapping[str, Any]) -> "Verdict":
        findings = {name: Finding.from_json(each) for name, each in stored["findings"].items()}
        return cls(
            stored["development"], findings, stored["max_loss"], method, stored["warnings"], stored["share"]
        )

    @classmethod
    def over_seeds(cls, verdicts: Sequence["Verdict"]) -> "Verdict":
        first, shares = verdicts[0], [each.share for each in verdicts if each.share is not None]
        return cls(
            first.development,
            {name: pooled([each.findings[name] for each in verdicts]) for name in first.findings},
            first.max_loss,
            first.method,
            next((each.warnings for each in verdicts if each.warnings), ()),
            sum(shares) / len(shares) if shares else None,
        )

    def _next_try(self) -> str:
        found, method = self.finding, self.method
        if method.get("direction") == "away":
            return ", or try method.direction=toward, which is the more reliable"
        if self.outcome != "unclear" or found.cost.points > max(self.max_loss or 0, USUAL_MAX_LOSS):
            if self.max_loss is None:
                return f", or set max_loss={USUAL_MAX_LOSS} to take only as much of the repair as is cheap"
        elif found.metric == "worst_group":
            return ", or add development rows of the smallest groups, so that a gain could stand out"
        elif found.hard_rows == found.set:
            return ", or add a bias model or a challenge set, without which a gain has nowhere to show"
        elif self.share is not None and self.share < 1:
            return (
                ", or raise max_loss or add development rows, so that a gain could stand out from the noise"
            )
        elif method["name"] == "simreg" and method["weight"] != "auto":
            return ", or try method.weight=auto"
        rivals = "group-dro,dfr" if found.metric == "worst_group" else "poe,subtract"
        return f", or look for a better method with `simreg compare --methods simreg,{rivals}`"


def _has_real_gain(finding: Finding) -> bool:
    return min(finding.net_gain.low, finding.gain.low) > 0 and not (
        finding.at_chance or finding.is_training_set
    )


def _signed(estimate: Estimate) -> str:
    points, low, high = (f"{round(x, 1) + 0.0:+.1f}" for x in (estimate.points, estimate.low, estimate.high))
    return f"{points} points ({low} to {high})"
