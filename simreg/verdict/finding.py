"""The one comparison of two models' answers on an evaluation set, on which every verdict rests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from scipy.special import ndtri, softmax

from simreg.data.labels import NO_CLASS
from simreg.data.names import label_key
from simreg.data.scoring import auc_of
from simreg.verdict import thresholds
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.estimate import Estimate, over_seeds
from simreg.verdict.goal import HARMS, USUAL_MAX_LOSS, Goal
from simreg.verdict.intervals import Skill, gain
from simreg.verdict.net_gain import net_gain_on_hard, net_gain_on_whole

EDITED_COPIES = "edited copies"
# The upper end keeps a few dozen rows from calling a fair model collapsed.
_NEAR_CHANCE = 0.02, 0.05
# In points: how far the gap of an earlier mend may grow, and the least contrast that is worth keeping.
_KEPT_GAP, _LEAST_CONTRAST = 1.0, 5.0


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
    # The classes and groups that have clearly lost more than the limit.
    fallen: list[str] = field(default_factory=list)
    # The gain over the baseline with a threshold that gives each answer as often, or pays the same price.
    over_threshold: Estimate | None = None
    # The cost on the texts that hold a listed word.
    listed_cost: Estimate | None = None
    # The baseline's and the model's, in percent.
    auc: list[float] | None = None
    changed_answers: int | None = None
    # Changed answers without a label count as broken here, and as fixed in `best_case`.
    unsettled: int = 0
    best_case: "Finding | None" = None
    likely_cost: Estimate | None = None

    @staticmethod
    def from_json(entries: Mapping[str, Any]) -> "Finding":
        return _READER.validate_python(entries)

    @property
    def has_hard_rows(self) -> bool:
        """Whether the set shows where the shortcut misleads, and so is fit for choosing settings."""
        return self.hard_rows != self.set or self.metric in ("worst_group", *HARMS)

    @property
    def worst_group(self) -> str | None:
        """The model's."""
        after = {name: (each.before or 0) + each.points for name, each in self.groups.items()}
        return min(after, key=after.__getitem__, default=None)


_READER = TypeAdapter(Finding)


def measure(
    evaluation: Evaluation, goal: Goal, known_groups: Sequence[str] = (), by_threshold: bool = False
) -> Finding:
    """`known_groups` are those that the set ought to have rows of."""
    whole = evaluation.whole
    if whole.is_labelled:
        found = _measure(evaluation, goal, by_threshold)
        missing = [each for each in known_groups if label_key(each) not in map(label_key, found.groups)]
        return replace(found, missing_groups=missing)
    worst, best = (
        _without_scores(_measure(replace(evaluation, whole=whole.assuming(each)), goal, by_threshold))
        for each in (False, True)
    )
    unsettled = int(whole.unsettled.sum())
    if not unsettled:
        return worst
    return replace(worst, unsettled=unsettled, best_case=best, likely_cost=likely_cost(evaluation))


def likely_cost(evaluation: Evaluation) -> Estimate:
    """On texts without the listed words. Where a label is missing, the baseline's probabilities stand in."""
    rows, listed = evaluation.whole, evaluation.listed
    rows = rows if listed is None or listed.all() else rows[~listed]
    chances, places = softmax(rows.before, axis=1), np.arange(len(rows))
    doubted = chances.max(axis=1) - chances[places, rows.after.argmax(axis=1)]
    known = rows.right(rows.before).astype(float) - rows.right(rows.after)
    losses = np.where(rows.gold == NO_CLASS, np.where(rows.differs & (doubted == 0), 0.5, doubted), known)
    margin = 2 * losses.std() / len(rows) ** 0.5
    return Estimate.of(losses.mean(), losses.mean() - margin, losses.mean() + margin)


def has_lost_a_cure(changes: Mapping[str, Estimate]) -> bool:
    """Whether an earlier mend's gap is back, or two different listed words no longer differ in a pair."""
    kept, contrast = changes.get("kept_gap"), changes.get("contrast")
    is_blurred = contrast and -contrast.points > max((contrast.before or 0) / 2, _LEAST_CONTRAST)
    return bool(is_blurred or (kept and kept.points > _KEPT_GAP))


def _measure(evaluation: Evaluation, goal: Goal, by_threshold: bool) -> Finding:
    name, whole, metric, listed = evaluation.name, evaluation.whole, goal.metric, evaluation.listed
    changes = {"accuracy": gain(whole)} | {key: each.change() for key, each in evaluation.copies.items()}
    hard_rows, rival = name, None
    if metric == "closing":
        lists = [each for key, each in evaluation.copies.items() if key in ("gap", "phrase_gap")]
        gained = net = Estimate(0, 0, 0)
        if lists:
            # The list with the widest gap speaks for both.
            widest = max(lists, key=lambda each: each.change().before or 0)
            hard_rows, changes["flips"] = EDITED_COPIES, widest.change("flips")
            gained, net = replace(-widest.change(), before=None), widest.net_closing()
    elif metric in HARMS:
        at_risk, others = goal.harm_and_price(evaluation)
        gained = net = replace(gain(at_risk), before=None) if len(at_risk) else Estimate(0, 0, 0)
        if len(at_risk) and len(others):
            changes = {metric: _errors(at_risk), HARMS[metric]: _errors(others)} | changes
            moved = goal.at_price(others, others.before, int((~others.right(others.after)).sum()))
            rival = gain(replace(at_risk, before=at_risk.before + moved))
    elif metric != "worst_group" and (parts := evaluation.ordinary_and_hard):
        hard_rows, gained = evaluation.hard_rows, gain(parts[1], metric)
        net = net_gain_on_hard(*parts, metric != "accuracy", by_threshold)
        changes["ordinary"] = gain(parts[0], metric)
    else:
        gained, net = gain(whole, metric), net_gain_on_whole(whole, metric)
        rival = gain(replace(whole, before=whole.before + thresholds.as_often(whole)), metric)
    if whole.before.shape[1] == 2 and (goal.false_positive_rate is not None or metric == "closing"):
        is_positive = whole.allowed[:, goal.positive]
        if 0 < is_positive.sum() < len(whole):
            changes |= {
                "recall": gain(whole[is_positive]),
                "false_positive_rate": _errors(whole[~is_positive]),
            }
    is_planted = evaluation.form_names[1].endswith("/anti-biased")
    familiar = evaluation.forms[0] if evaluation.forms and is_planted else whole
    groups, classes = (
        _by_part(whole, whole.groups, whole.group_names),
        _by_part(whole, whole.gold, whole.classes),
    )
    areas = [auc_of(each, whole.class_of_output, whole.gold) for each in (whole.before, whole.after)]
    # Named groups tell these texts apart already.
    has_listed_group = listed is not None and listed.any() and whole.group_names == whole.classes
    baseline_at_chance = _is_at_chance(familiar, familiar.before)
    return Finding(
        set=name,
        hard_rows=hard_rows,
        gain=gained,
        net_gain=net,
        cost=-gain(whole, goal.cost_metric),
        at_chance=_is_at_chance(whole, whole.after) and not (metric == "closing" and baseline_at_chance),
        baseline_at_chance=baseline_at_chance and metric != "closing",
        follows_token=is_planted and not _is_at_chance(familiar, familiar.after),
        metric=metric,
        cost_metric=goal.cost_metric,
        balanced_gain=gain(whole, "balanced_accuracy").points,
        changes=changes,
        groups_are_classes=np.array_equal(whole.groups, whole.gold),
        groups=groups,
        fallen=_fallen(classes | groups, goal),
        over_threshold=None if by_threshold else rival,
        listed_cost=-gain(whole[np.asarray(listed)]) if has_listed_group else None,
        auc=None if areas[0] is None or areas[1] is None else [100 * areas[0], 100 * areas[1]],
        changed_answers=int(whole.changed.sum()),
    )


def _without_scores(found: Finding) -> Finding:
    """With labels that are only assumed, the changes hold, but not the scores from which they start."""

    def change(estimate: Estimate) -> Estimate:
        return replace(estimate, before=None)

    of_labels = ("accuracy", "recall", "false_positive_rate")
    return replace(
        found,
        gain=change(found.gain),
        cost=change(found.cost),
        listed_cost=found.listed_cost and change(found.listed_cost),
        changes={name: each for name, each in found.changes.items() if name not in of_labels},
        groups={name: change(each) for name, each in found.groups.items()},
        at_chance=False,
        baseline_at_chance=False,
        over_threshold=None,
        auc=None,
    )


def _errors(rows: Answers) -> Estimate:
    right = gain(rows)
    return replace(-right, before=100 - (right.before or 0))


def _by_part(rows: Answers, ids: np.ndarray, names: Sequence[str]) -> dict[str, Estimate]:
    return {names[each]: gain(rows[ids == each]) for each in np.unique(ids) if each != NO_CLASS}


def _fallen(parts: Mapping[str, Estimate], goal: Goal) -> list[str]:
    """With Bonferroni's allowance for their number. A price that the user has chosen to pay is no fall."""
    errors = ndtri(1 - 0.025 / max(len(parts), 1))
    limit = USUAL_MAX_LOSS if goal.max_loss is None else goal.max_loss
    fallen = [name for name, each in parts.items() if each.points + errors * each.standard_error < -limit]
    return [] if goal.metric in HARMS else fallen


def pooled(findings: Sequence[Finding]) -> Finding:
    """The mean of several seeds. The worst seed sets the flags."""

    def by_name(tables: Sequence[Mapping[str, Estimate]]) -> dict[str, Estimate]:
        shared = (name for name in tables[0] if all(name in each for each in tables))
        return {name: over_seeds([each[name] for each in tables]) for name in shared}

    rivals = [each.over_threshold for each in findings if each.over_threshold]
    areas = [each.auc for each in findings if each.auc]
    return replace(
        max(findings, key=lambda each: (each.at_chance, not each.follows_token)),
        gain=over_seeds([each.gain for each in findings]),
        net_gain=over_seeds([each.net_gain for each in findings]),
        cost=over_seeds([each.cost for each in findings]),
        balanced_gain=float(np.mean([each.balanced_gain for each in findings])),
        changes=by_name([each.changes for each in findings]),
        groups=by_name([each.groups for each in findings]),
        fallen=[name for name in findings[0].fallen if all(name in each.fallen for each in findings)],
        over_threshold=over_seeds(rivals) if len(rivals) == len(findings) else None,
        auc=[*map(fmean, zip(*areas, strict=True))] if areas else None,
    )


def _is_at_chance(rows: Answers, logits: np.ndarray) -> bool:
    return Skill.of(rows.right(logits), rows.gold).is_near_chance(*_NEAR_CHANCE)
