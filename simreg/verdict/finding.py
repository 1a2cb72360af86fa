"""The one comparison of two models' answers on an evaluation set, on which every verdict rests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from simreg.data.scoring import auc_of
from simreg.verdict import thresholds
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.estimate import Estimate, over_seeds
from simreg.verdict.gap import Copies, Pair
from simreg.verdict.goal import HARMS, Goal
from simreg.verdict.intervals import Skill, gain, is_at_chance
from simreg.verdict.net_gain import net_gain_on_hard, net_gain_on_whole
from simreg.verdict.parts import WITH_WORDS, Part, parts_of

EDITED_COPIES = "edited copies"
# The names of the copies of a run's own lists.
OWN_GAPS = ("gap", "phrase_gap")
_NO_CHANGE = Estimate(0, 0, 0)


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
    # Whether the model is so far below chance that it has learnt the reverse.
    is_inverted: bool = False
    # Whether the model still scores above chance where a planted token is right.
    follows_token: bool = False
    is_training_set: bool = False
    # What the gain is counted in, and the cost where that differs.
    metric: str = "accuracy"
    cost_metric: str | None = None
    # Of several outputs, the gain is their mean, and the cost is that of this one, which loses most.
    cost_output: str | None = None
    # Further changes, by what they measure, such as "accuracy".
    changes: dict[str, Estimate] = field(default_factory=dict)
    # The class that is not flagged and the one that is, where the goal tells them apart.
    negative_and_positive: list[str] | None = None
    # The change of each group, or else class, that has rows; and the groups of training that have none.
    groups: dict[str, Estimate] = field(default_factory=dict)
    missing_groups: list[str] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    # Of the listed words that move either model most. The gain is that of the first.
    pairs: list[Pair] = field(default_factory=list)
    # The gain over the baseline with a threshold that gives each answer as often, or pays the same price.
    over_threshold: Estimate | None = None
    # The baseline's and the model's, in percent.
    auc: list[float] | None = None
    changed_answers: int | None = None
    # Changed answers without a label count as broken here, and as fixed in `best_case`.
    unsettled: int = 0
    best_case: "Finding | None" = None

    @staticmethod
    def from_json(entries: Mapping[str, Any]) -> "Finding":
        return _READER.validate_python(entries)

    @property
    def has_hard_rows(self) -> bool:
        """Whether the set shows where the shortcut misleads, and so is fit for choosing settings."""
        return self.hard_rows != self.set or self.metric in ("worst_group", *HARMS)

    @property
    def has_listed_texts(self) -> bool:
        return any(each.texts == WITH_WORDS for each in self.parts)

    @property
    def has_no_skill(self) -> bool:
        return self.at_chance and not self.follows_token

    @property
    def at_best(self) -> "Finding":
        return self.best_case or self


_READER = TypeAdapter(Finding)


def measure(
    evaluation: Evaluation, goal: Goal, by_threshold: bool = False, all_rows: Evaluation | None = None
) -> Finding:
    """`all_rows` adds those that chose the model. They cannot vouch for it, but can show a part's fall."""
    of_copies = _of_copies(evaluation.copies, goal)
    changed = np.any([each.changed for each in evaluation.outputs], axis=0)

    def assuming(model_is_right: bool) -> Finding:
        found = _over_outputs(
            [_of_output(x, goal, by_threshold, model_is_right) for x in evaluation.by_output]
        )
        parts = parts_of(all_rows or evaluation, goal, model_is_right)
        more = of_copies | {"changes": found.changes | of_copies["changes"]}
        return replace(found, parts=parts, changed_answers=int(changed.sum()), **more)

    if evaluation.is_labelled:
        return assuming(False)
    unsettled = np.any([each.unsettled for each in evaluation.outputs], axis=0)
    return replace(assuming(False), unsettled=int(unsettled.sum()), best_case=assuming(True))


def _of_copies(copies: Mapping[str, Copies], goal: Goal) -> dict[str, Any]:
    """A list is as bad as its worst entry, so the pair with the widest gap speaks for all."""
    changes = {name: each.change() for name, each in copies.items()}
    pairs = [pair for name in OWN_GAPS if name in copies for pair in copies[name].pairs]
    if goal.metric != "closing" or not pairs:
        return {"changes": changes}
    widest, *_ = pairs = sorted(pairs, key=lambda each: -each.means()[0])
    return {
        "changes": changes | {"flips": widest.change("flips")},
        "hard_rows": EDITED_COPIES,
        "gain": replace(-widest.change(), before=None),
        "net_gain": widest.net_closing(),
        "pairs": [each.as_pair() for each in pairs],
    }


def _of_output(evaluation: Evaluation, goal: Goal, by_threshold: bool, model_is_right: bool) -> Finding:
    if evaluation.is_labelled:
        return _of_labelled(evaluation, goal, by_threshold)
    assumed = replace(evaluation, outputs=[evaluation.whole.assuming(model_is_right)])
    found = _of_labelled(assumed, goal, by_threshold)
    # With labels that are only assumed, the changes hold, but not the scores from which they start.
    return replace(
        found,
        gain=replace(found.gain, before=None),
        cost=replace(found.cost, before=None),
        changes={},
        groups={name: replace(each, before=None) for name, each in found.groups.items()},
        at_chance=False,
        baseline_at_chance=False,
        over_threshold=None,
        auc=None,
    )


def _of_labelled(evaluation: Evaluation, goal: Goal, by_threshold: bool) -> Finding:
    name, whole, metric = evaluation.name, evaluation.whole, goal.metric
    changes, hard_rows, rival, gained, net = {"accuracy": gain(whole)}, name, None, _NO_CHANGE, _NO_CHANGE
    if metric in HARMS:
        at_risk, others = goal.harm_and_price(evaluation)
        if len(at_risk) and len(others):
            gained = net = replace(gain(at_risk), before=None)
            changes = {metric: _errors(at_risk), HARMS[metric]: _errors(others)} | changes
            moved = goal.at_price(others, others.before, int((~others.right(others.after)).sum()))
            rival = gain(replace(at_risk, before=at_risk.before + moved))
    elif metric not in ("worst_group", "closing") and (sides := evaluation.ordinary_and_hard):
        hard_rows, gained = evaluation.hard_rows, gain(sides[1], metric)
        net = net_gain_on_hard(*sides, metric != "accuracy", by_threshold)
        changes["ordinary"] = gain(sides[0], metric)
    elif metric != "closing":
        gained, net = gain(whole, metric), net_gain_on_whole(whole, metric)
        rival = gain(replace(whole, before=whole.before + thresholds.as_often(whole)), metric)
    if goal.false_positive_rate is not None:
        is_positive = whole.allowed[:, goal.positive]
        if 0 < is_positive.sum() < len(whole):
            changes |= {
                "recall": gain(whole[is_positive]),
                "false_positive_rate": _errors(whole[~is_positive]),
            }
    is_planted = evaluation.is_planted
    familiar = evaluation.forms[0] if evaluation.forms and is_planted else whole
    areas = [auc_of(each, whole.class_of_output, whole.gold) for each in (whole.before, whole.after)]
    baseline_at_chance, groups, names = (
        is_at_chance(familiar, familiar.before),
        whole.groups,
        whole.group_names,
    )
    flagged = whole.class_of_output[[1 - goal.positive, goal.positive]]
    return Finding(
        set=name,
        hard_rows=hard_rows,
        gain=gained,
        net_gain=net,
        cost=-gain(whole, goal.cost_metric),
        at_chance=is_at_chance(whole, whole.after),
        baseline_at_chance=baseline_at_chance,
        is_inverted=Skill.of(whole.right(whole.after), whole.gold).is_below_chance and not baseline_at_chance,
        follows_token=is_planted and not is_at_chance(familiar, familiar.after),
        metric=metric,
        cost_metric=goal.cost_metric,
        cost_output=whole.output,
        changes=changes,
        negative_and_positive=[whole.classes[each] for each in flagged] if goal.moves_threshold else None,
        groups={names[each]: gain(whole[groups == each]) for each in np.unique(groups)},
        over_threshold=None if by_threshold else rival,
        auc=None if areas[0] is None or areas[1] is None else [100 * areas[0], 100 * areas[1]],
    )


def _over_outputs(findings: Sequence[Finding]) -> Finding:
    def joined(name: str, how: Any) -> Estimate:
        ends = [(each.points, each.low, each.high) for each in (getattr(x, name) for x in findings)]
        return replace(Estimate(*how(ends, axis=0).tolist()), rows=findings[0].cost.rows)

    if len(findings) == 1:
        return replace(findings[0], cost_output=None)
    worst = max(findings, key=lambda each: each.cost.points)
    return replace(
        worst,
        gain=joined("gain", np.mean),
        net_gain=joined("net_gain", np.mean),
        cost=replace(joined("cost", np.max), before=worst.cost.before),
        # A rare output may always have been at chance. One that has fallen to it shows among the parts.
        at_chance=all(each.at_chance for each in findings),
        baseline_at_chance=all(each.baseline_at_chance for each in findings),
        groups={name: change for each in findings for name, change in each.groups.items()},
        over_threshold=None,
        auc=None,
    )


def _errors(rows: Answers) -> Estimate:
    right = gain(rows)
    return replace(-right, before=100 - (right.before or 0))


def pooled(findings: Sequence[Finding]) -> Finding:
    """The mean of several seeds. The worst seed sets the flags, and each part is as in its worst."""

    def by_name(tables: Sequence[Mapping[str, Estimate]]) -> dict[str, Estimate]:
        shared = (name for name in tables[0] if all(name in each for each in tables))
        return {name: over_seeds([each[name] for each in tables]) for name in shared}

    parts: dict[tuple, list[Part]] = {}
    for part in (part for each in findings for part in each.parts):
        parts.setdefault(part.key, []).append(part)
    rivals = [each.over_threshold for each in findings if each.over_threshold]
    areas = [each.auc for each in findings if each.auc]
    return replace(
        max(findings, key=lambda each: (each.at_chance, not each.follows_token)),
        gain=over_seeds([each.gain for each in findings]),
        net_gain=over_seeds([each.net_gain for each in findings]),
        cost=over_seeds([each.cost for each in findings]),
        changes=by_name([each.changes for each in findings]),
        groups=by_name([each.groups for each in findings]),
        parts=[max(seeds, key=lambda each: each.shortfall(0)) for seeds in parts.values()],
        pairs=[pair for each in findings for pair in each.pairs],
        over_threshold=over_seeds(rivals) if len(rivals) == len(findings) else None,
        auc=[*map(fmean, zip(*areas, strict=True))] if areas else None,
    )
