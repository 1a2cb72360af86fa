"""What a verdict rests on, measured from the logits of a baseline and a model on one evaluation set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from scipy.special import ndtri

from simreg.data.names import label_key
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.chance import Skill
from simreg.verdict.goal import Goal
from simreg.verdict.intervals import Estimate, gain
from simreg.verdict.marks import net_gain_on_hard, net_gain_on_whole
from simreg.verdict.seeds import over_seeds

CONFLICTING = "{} conflicting"
# The upper end keeps a few dozen rows from calling a fair model collapsed.
_NEAR_CHANCE = 0.02, 0.05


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
    # What the gain is counted in, and the cost where that differs.
    metric: str = "accuracy"
    cost_metric: str | None = None
    # Points of balanced accuracy gained on the whole set.
    balanced_gain: float = 0.0
    # Further changes, by what they measure, such as "accuracy".
    changes: dict[str, Estimate] = field(default_factory=dict)
    # The change of each group, or else class, that has rows; and the groups of training that have none.
    groups: dict[str, Estimate] = field(default_factory=dict)
    missing_groups: list[str] = field(default_factory=list)
    groups_are_classes: bool = False

    @staticmethod
    def from_json(entries: Mapping[str, Any]) -> "Finding":
        return _READER.validate_python(entries)

    @property
    def has_hard_rows(self) -> bool:
        """Whether the set shows where the shortcut misleads, and so is fit for choosing settings."""
        own = CONFLICTING.format(self.set), f"{self.set}/anti-biased"
        return self.hard_rows in own or self.metric in ("worst_group", "closing")

    @property
    def worst_group(self) -> str | None:
        """The model's."""
        after = {name: (each.before or 0) + each.points for name, each in self.groups.items()}
        return min(after, key=after.__getitem__, default=None)

    @property
    def groups_that_lost(self) -> list[str]:
        """Clearly so, with Bonferroni's allowance for their number."""
        errors = ndtri(1 - 0.025 / max(len(self.groups), 1))
        return [name for name, each in self.groups.items() if each.points + errors * each.standard_error < 0]


_READER = TypeAdapter(Finding)


def measure(evaluation: Evaluation, goal: Goal, known_groups: Sequence[str] = ()) -> Finding:
    """`known_groups` are those that the set ought to have rows of."""
    name, whole, metric = evaluation.name, evaluation.whole, goal.metric
    if metric != "worst_group" and (parts := evaluation.ordinary_and_hard):
        hard_rows = f"{name}/anti-biased" if evaluation.planted else CONFLICTING.format(name)
        gained, net = gain(parts[1], metric), net_gain_on_hard(*parts, by_class=metric != "accuracy")
    else:
        hard_rows, gained = name, gain(whole, metric)
        net = net_gain_on_whole(whole, metric, is_threshold_free=goal.false_positive_rate is None)
    changes = {"accuracy": gain(whole)}
    if goal.false_positive_rate is not None:
        is_positive = whole.allowed[:, goal.positive]
        if 0 < is_positive.sum() < len(whole):
            passed = gain(whole[~is_positive])
            changes["recall"] = gain(whole[is_positive])
            changes["false_positive_rate"] = replace(-passed, before=100 - (passed.before or 0))
    familiar = evaluation.planted[0] if evaluation.planted else whole
    groups = {whole.group_names[each]: gain(whole[whole.groups == each]) for each in np.unique(whole.groups)}
    return Finding(
        set=name,
        hard_rows=hard_rows,
        gain=gained,
        net_gain=net,
        cost=-gain(whole, goal.cost_metric),
        at_chance=_is_at_chance(whole, whole.after),
        baseline_at_chance=_is_at_chance(familiar, familiar.before),
        follows_token=bool(evaluation.planted) and not _is_at_chance(familiar, familiar.after),
        metric=metric,
        cost_metric=goal.cost_metric,
        balanced_gain=gain(whole, "balanced_accuracy").points,
        changes=changes,
        groups_are_classes=np.array_equal(whole.groups, whole.gold),
        groups=groups,
        missing_groups=[each for each in known_groups if label_key(each) not in map(label_key, groups)],
    )


def pooled(findings: Sequence[Finding]) -> Finding:
    """The mean of several seeds. The worst seed sets the flags."""

    def by_name(tables: Sequence[Mapping[str, Estimate]]) -> dict[str, Estimate]:
        shared = (name for name in tables[0] if all(name in each for each in tables))
        return {name: over_seeds([each[name] for each in tables]) for name in shared}

    return replace(
        max(findings, key=lambda each: (each.at_chance, not each.follows_token)),
        gain=over_seeds([each.gain for each in findings]),
        net_gain=over_seeds([each.net_gain for each in findings]),
        cost=over_seeds([each.cost for each in findings]),
        balanced_gain=float(np.mean([each.balanced_gain for each in findings])),
        changes=by_name([each.changes for each in findings]),
        groups=by_name([each.groups for each in findings]),
    )


def _is_at_chance(rows: Answers, logits: np.ndarray) -> bool:
    return Skill.of(rows.right(logits), rows.gold).is_near_chance(*_NEAR_CHANCE)
