"""A verdict in words."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from simreg.data.scoring import METRIC_NAMES, TINY_GROUP
from simreg.data.wording import count_of, excerpt
from simreg.verdict.finding import CONFLICTING, Finding
from simreg.verdict.goal import USUAL_MAX_LOSS
from simreg.verdict.intervals import Z_95, Estimate

if TYPE_CHECKING:
    from simreg.verdict.rule import Verdict

_MOST_GROUPS_NAMED = 5
# A gain of this many standard errors is found four times in five.
_FINDABLE = Z_95 + 0.84
_MOST_TIMES_THE_ROWS = 20


def summary(verdict: "Verdict") -> str:
    label = verdict.outcome.capitalize()
    if verdict.rejected:
        repair = "The most promising one" if verdict.candidates else "The whole repair"
        return (
            f"{label}: no repair was worth keeping, so the model is the baseline. "
            f"{repair} gave {_changes(verdict.rejected)}."
        )
    if verdict.outcome == "collapsed":
        return f"Collapsed: the model does no better than chance on {verdict.finding.set}."
    return f"{label}: {_changes(verdict.finding)}."


def notes(verdict: "Verdict") -> list[str]:
    """What qualifies the summary, with what matters most first."""
    found = verdict.finding
    lines = [] if verdict.rejected else [*_on_the_whole(found), *_on_groups(found)]
    if found.missing_groups:
        lines.append(
            f"{found.set} has no rows of {_quoted(found.missing_groups)}, so nothing is known of them."
        )
    if verdict.outcome != "collapsed" and found.gain.points > max(found.net_gain.points + 0.05, 0):
        mark = "being less sure" if found.metric == "closing" else "a moved threshold or by guessing"
        lines.append(f"Beyond what the baseline gains by {mark}: {found.net_gain}.")
    if found.at_chance and found.follows_token:
        lines.append("Without the planted token the model is at chance: it has not learnt the task.")
    lines += _on_the_choice(verdict)
    for name, other in verdict.findings.items():
        if name != found.set and other.cost.low > 0 and verdict.outcome == "helped":
            lines.append(f"It is clearly worse than the baseline on {name}: {-other.cost}.")
        elif name != found.set and other.cost.high < 0:
            lines.append(f"It is clearly better on {name}, which has no say in the verdict: {-other.cost}.")
    return lines


def advice(verdict: "Verdict") -> str:
    found = verdict.finding
    if verdict.outcome == "helped":
        if verdict.max_loss is None and found.cost.points > USUAL_MAX_LOSS:
            remedy = ", or set max_loss to pay less" if verdict.method else ""
            return f"Use the model if that cost is acceptable{remedy}."
        return "Use the model."
    if found.baseline_at_chance:
        return "The baseline is at chance too, so the task needs more training or a larger model first."
    if found.is_training_set:
        return "These are the training rows, which cannot show a gain: put held-out rows under data.eval."
    if verdict.outcome == "unclear" and min(found.gain.low, found.net_gain.low) > 0:
        return (
            f"The gain is real, but {found.set} has too few rows to show that its cost is within the limit. "
            f"Keep the baseline, unless a cost of up to {found.cost.high:.1f} points is acceptable."
        )
    return f"Keep the baseline.{_next_try(verdict)}"


def _changes(found: Finding) -> str:
    metric, cost_metric = (METRIC_NAMES[each] for each in (found.metric, found.cost_metric or found.metric))
    is_part = found.hard_rows == CONFLICTING.format(found.set)
    rows = f"the bias-conflicting rows of {found.set}" if is_part else found.hard_rows
    gain = f"{metric} {found.gain} on {rows}"
    if (rows, metric) == (found.set, cost_metric):
        return gain
    place = f" on {'all of ' * is_part}{found.set}" * (rows != found.set)
    return f"{gain}, and {f'{cost_metric} ' * (cost_metric != metric)}{-found.cost}{place}"


def _on_the_whole(found: Finding) -> Iterator[str]:
    for name, change in found.changes.items():
        if name != (found.cost_metric or found.metric):
            title = "plain accuracy" if name == "accuracy" else METRIC_NAMES[name]
            yield f"{title[0].upper()}{title[1:]} {_went(change)}."


def _on_groups(found: Finding) -> Iterator[str]:
    if worst := found.worst_group:
        rows = count_of(found.groups[worst].rows or 0, "row")
        kind = "class" if found.groups_are_classes else "group"
        yield f"The worst {kind} is '{excerpt(worst, 80)}', with {rows}. It {_went(found.groups[worst])}."
    for name in found.groups_that_lost[:_MOST_GROUPS_NAMED]:
        yield f"'{excerpt(name, 80)}' clearly lost: it {_went(found.groups[name])}."


def _on_the_choice(verdict: "Verdict") -> Iterator[str]:
    found = verdict.finding
    if verdict.share:
        repair = f"the repair by {verdict.winner}" if verdict.candidates else "the repair"
        yield f"The model holds {verdict.share:.0%} of {repair}, within max_loss: {verdict.max_loss:g}."
    if verdict.stated:
        yield "An earlier release judged this, by a looser rule. `simreg evaluate --against` judges it anew."
    elif verdict.share is not None and found.cost.rows:
        yield f"These figures are from {found.cost.rows:,} rows of {found.set} that had no say in the choice."


def _next_try(verdict: "Verdict") -> str:
    """Only what the recipe would accept, and what the user has not been told to write."""
    found, method = verdict.rejected or verdict.finding, verdict.method
    if not found.has_hard_rows and verdict.outcome == "unclear":
        name = "Add a bias model" if method else "Name the shortcut with --words"
        return f" {name}, without which a gain has nowhere to show."
    if method.get("direction") == "away":
        return " method.direction=toward is the more reliable."
    if method and verdict.max_loss is None and found.cost.points > USUAL_MAX_LOSS:
        return f" Set max_loss={USUAL_MAX_LOSS} to take only as much of the repair as is cheap."
    if found.gain.low > 0 and found.net_gain.points <= 0:
        return " Moving its threshold gains as much."
    if verdict.outcome == "unclear" and (wanted := _rows_wanted(found)):
        return wanted
    can_try_others = method.get("name") not in (None, "auto") and found.has_hard_rows
    return " method=auto tries other methods." * can_try_others


def _rows_wanted(found: Finding) -> str:
    smallest, rows = min(
        ((k, v.rows or 0) for k, v in found.groups.items()), key=lambda x: x[1], default=("", 0)
    )
    remark = ""
    if found.metric == "worst_group" and smallest and rows < TINY_GROUP:
        remark = f" Only {count_of(rows, 'row')} of '{excerpt(smallest, 80)}' judged it, which is too few."
    net = found.net_gain
    if net.low <= 0 < net.points:
        times = math.ceil((_FINDABLE * (net.points - net.low) / Z_95 / net.points) ** 2)
        if times <= _MOST_TIMES_THE_ROWS:
            remark += (
                f" A gain of this size needs about {times} times as many rows in {found.set} to stand out."
            )
    return remark


def _went(change: Estimate) -> str:
    before = change.before or 0
    return f"went from {before:.1f}% to {max(before + change.points, 0):.1f}%"


def _quoted(names: list[str]) -> str:
    return ", ".join(f"'{excerpt(name, 80)}'" for name in names[:_MOST_GROUPS_NAMED]) + ", ..." * (
        len(names) > _MOST_GROUPS_NAMED
    )
