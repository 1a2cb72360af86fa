"""What a verdict rests on, measured from the logits of a run's baseline and main model."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

import numpy as np

from simreg.verdict.bootstrap import Answers, Estimate, gain, net_gain, net_worst_group_gain
from simreg.verdict.chance import Skill

CONFLICTING = "{} conflicting"
# A set is taken for a challenge when a model that was not debiased does this much worse on it.
CHALLENGE_DROP = 0.05
# The upper end keeps a few dozen rows from calling a fair model collapsed.
_NEAR_CHANCE = 0.02, 0.05
_ESTIMATES = ("gain", "net_gain", "cost")


@dataclass(frozen=True)
class Finding:
    # The set on which the cost is counted, and the rows on which the gain is.
    set: str
    hard_rows: str
    gain: Estimate
    net_gain: Estimate
    cost: Estimate
    at_chance: bool
    baseline_at_chance: bool
    # Whether the model still scores above chance where a planted token is right.
    follows_token: bool = False
    is_training_set: bool = False
    # What gain and cost are counted in, and the points of balanced accuracy gained on the whole set.
    metric: str = "accuracy"
    balanced_gain: float = 0.0

    @classmethod
    def from_json(cls, entries: Mapping[str, Any]) -> Self:
        return cls(**{**entries, **{name: Estimate(**entries[name]) for name in _ESTIMATES}})

    @property
    def uses_own_rows_only(self) -> bool:
        """Whether the gain is on this set's own hard rows, and so fit for choosing settings."""
        own = CONFLICTING.format(self.set), f"{self.set}/anti-biased"
        return self.hard_rows in own or self.metric == "worst_group"


def measure(
    name: str,
    sets: Mapping[str, Answers],
    conflicting: np.ndarray | None,
    forms: tuple[str, str] | None,
    metric: str = "accuracy",
) -> Finding:
    """`forms` names the set's copies with a right and a wrong planted token."""
    whole = sets[name]
    hard: Answers = whole
    ordinary: Answers | None = None
    hard_rows = name
    if forms:
        ordinary, hard, hard_rows = sets[forms[0]], sets[forms[1]], forms[1]
    elif metric != "worst_group" and conflicting is not None and 0 < conflicting.sum() < len(whole):
        ordinary, hard, hard_rows = whole[~conflicting], whole[conflicting], CONFLICTING.format(name)
    elif metric != "worst_group":
        accuracy = {other: rows.score(rows.before, metric) for other, rows in sets.items()}
        if accuracy[hardest := min(accuracy, key=accuracy.__getitem__)] <= accuracy[name] - CHALLENGE_DROP:
            ordinary, hard, hard_rows = whole, sets[hardest], hardest
    familiar = sets[forms[0]] if forms else whole
    net = gained = gain(hard, metric)
    if metric == "worst_group":
        net = net_worst_group_gain(whole)
    elif ordinary is not None:
        net = net_gain(hard, ordinary, by_class=metric != "accuracy")
    return Finding(
        set=name,
        hard_rows=hard_rows,
        gain=gained,
        net_gain=net,
        cost=-gain(whole, metric),
        metric=metric,
        balanced_gain=gain(whole, "balanced_accuracy").points,
        at_chance=_is_at_chance(whole, whole.after),
        baseline_at_chance=_is_at_chance(familiar, familiar.before),
        follows_token=bool(forms) and not _is_at_chance(familiar, familiar.after),
    )


def pooled(findings: Sequence[Finding]) -> Finding:
    """Seeds share their rows, so intervals are averaged, not narrowed. The worst seed sets the flags."""
    means = {
        name: Estimate(*np.mean([astuple(getattr(each, name)) for each in findings], axis=0).tolist())
        for name in _ESTIMATES
    }
    worst = max(findings, key=lambda each: (each.at_chance, not each.follows_token))
    worst = replace(worst, balanced_gain=float(np.mean([each.balanced_gain for each in findings])))
    return replace(worst, gain=means["gain"], net_gain=means["net_gain"], cost=means["cost"])


def _is_at_chance(rows: Answers, logits: np.ndarray) -> bool:
    return Skill.of(rows.right(logits), rows.gold).is_near_chance(*_NEAR_CHANCE)
