"""A verdict in words, and as the JSON that holds them beside its findings."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from simreg.data.scoring import METRIC_NAMES, TINY_GROUP
from simreg.data.wording import count_of, excerpt
from simreg.verdict.answers import CONFLICTING
from simreg.verdict.estimate import Z_95, Estimate
from simreg.verdict.finding import Finding, has_lost_a_cure
from simreg.verdict.goal import HARMS, USUAL_MAX_LOSS
from simreg.verdict.rule import (
    Verdict,
    harms_listed_texts,
    has_gained,
    is_within,
    leaves_most_of_a_gap,
    rows_needed,
)

THRESHOLD = "threshold"
_MOST_GROUPS_NAMED = 5
# A gain of this many standard errors is found four times in five.
_FINDABLE = Z_95 + 0.84
_MOST_TIMES_THE_ROWS = 20


def to_json(verdict: Verdict) -> dict[str, Any]:
    found = verdict.finding
    return {
        "outcome": verdict.outcome,
        "accepted": verdict.is_accepted,
        "summary": summary(verdict),
        "advice": advice(verdict),
        "notes": notes(verdict),
        "warnings": list(verdict.warnings),
        "metric": found.metric,
        "gain": found.gain.points,
        "interval": [found.gain.low, found.gain.high],
        "cost": found.cost.points,
        "development": verdict.development,
        "max_loss": verdict.max_loss,
        "share": verdict.share,
        "method": verdict.winner or verdict.method.get("name"),
        "candidates": list(verdict.candidates),
        "at_rate": verdict.is_at_rate,
        "to_label": verdict.to_label,
        "rejected": verdict.rejected and asdict(verdict.rejected),
        "findings": {name: asdict(each) for name, each in verdict.findings.items()},
    }


def summary(verdict: Verdict) -> str:
    label = verdict.outcome.capitalize()
    if verdict.rejected:
        repair = "The most promising one" if verdict.candidates else "The whole repair"
        return f"{label}: no repair was worth keeping. {repair} gave {_changes(verdict.rejected)}."
    if verdict.outcome == "collapsed":
        return f"Collapsed: the model does no better than chance on {verdict.finding.set}."
    return f"{label}{', by a moved threshold' * (verdict.winner == THRESHOLD)}: {_changes(verdict.finding)}."


def notes(verdict: Verdict, with_changes: bool = True) -> list[str]:
    """What qualifies the summary, with what matters most first. A page shows the changes by itself."""
    found = verdict.finding
    lines = (
        []
        if verdict.rejected
        else [*_on_the_whole(found, with_changes), *_on_groups(found), *_on_rivals(verdict)]
    )
    if found.missing_groups:
        lines.append(
            f"{found.set} has no rows of {_quoted(found.missing_groups)}, so nothing is known of them."
        )
    if found.at_chance and found.follows_token:
        lines.append("Without the planted token the model is at chance: it has not learnt the task.")
    lines += _on_the_choice(verdict)
    for name, other in verdict.findings.items() if with_changes else ():
        area = f" Its AUC there went from {other.auc[0]:.1f} to {other.auc[1]:.1f}." if other.auc else ""
        if name != found.set and (other.best_case or other).cost.low > 0 and verdict.outcome == "helped":
            lines.append(f"It is clearly worse than the baseline on {name}: {-other.cost}.{area}")
        elif name != found.set and other.cost.high < 0:
            lines.append(
                f"It is clearly better on {name}, which has no say in the verdict: {-other.cost}.{area}"
            )
    return lines


def advice(verdict: Verdict) -> str:
    found = verdict.finding
    if verdict.outcome == "helped":
        if verdict.max_loss is None and found.cost.points > USUAL_MAX_LOSS:
            remedy = ", or set max_loss to pay less" if verdict.method else ""
            return f"Use the model if that cost is acceptable{remedy}."
        return "Use the model if that price is acceptable." if found.metric in HARMS else "Use the model."
    if found.baseline_at_chance:
        return "The baseline is at chance too, so the task needs more training or a larger model first."
    if found.is_training_set:
        return "These are the training rows, which cannot show a gain: put held-out rows under data.eval."
    if has_lost_a_cure(found.changes):
        return "Keep the baseline. The repair blurs words that must differ, or undoes an earlier mend."
    if verdict.outcome == "unclear" and not verdict.rejected:
        if verdict.wants_labels:
            use = "Use the model only if the listed words should not matter. Its cost is not proved."
            return f"{use if verdict.is_accepted else 'Keep the baseline for now.'} {labels_wanted(verdict)}"
        if has_gained(found) and not is_within(found, verdict.limit):
            keep = "No harm shows, so use the model" if verdict.is_accepted else "Keep the baseline"
            return (
                f"The gain is real, but it takes about {rows_needed(found, verdict.limit):,} rows to "
                f"show that its cost is within the limit. {keep}, or judge it on more with "
                "`simreg evaluate --against`."
            )
    if harms_listed_texts(found.best_case or found, verdict.limit) or leaves_most_of_a_gap(found):
        return "Keep the baseline. The listed words seem to matter to the label, which is a case for --words."
    return f"Keep the baseline.{_next_try(verdict)}"


def labels_wanted(verdict: Verdict) -> str:
    count = count_of(verdict.finding.unsettled, "changed answer")
    if verdict.to_label is None:
        return f"Labels for the {count} would settle it: `simreg evaluate --to-label FILE` writes those rows."
    return (
        f"Labels for the {count} would settle it. Fill in the column `label` of {verdict.to_label}, and "
        "run the same command again. It trains nothing."
    )


def gate_reason(verdict: Verdict, has_failed: bool) -> str:
    """Why a model has not passed `--fail-on`."""
    found = verdict.finding
    if has_failed:
        fallen = (found.best_case or found).fallen
        return f"{_quoted(fallen)} has clearly fallen." if fallen else f"the outcome is {verdict.outcome}."
    if found.unsettled:
        return f"Too few labels to tell. {labels_wanted(verdict)}"
    return (
        f"Too few rows to tell: on {count_of(found.cost.rows or 0, 'row')} the cost may be "
        f"{found.cost.high:.1f} points. It takes about {rows_needed(found, verdict.limit):,} rows."
    )


def _changes(found: Finding) -> str:
    metric, cost_metric = (METRIC_NAMES[each] for each in (found.metric, found.cost_metric or found.metric))
    if found.metric in HARMS and found.metric in found.changes:
        harm, price = found.changes[found.metric], found.changes[HARMS[found.metric]]
        return (
            f"{metric} {_went(harm)} on {count_of(harm.rows or 0, 'row')} of {found.set}. The price is "
            f"{METRIC_NAMES[HARMS[found.metric]]}, which {_went(price)}"
        )
    is_part = found.hard_rows == CONFLICTING.format(found.set)
    rows = f"the bias-conflicting rows of {found.set}" if is_part else found.hard_rows
    gain, at_worst = f"{metric} {found.gain} on {rows}", " at worst" * bool(found.unsettled)
    if (rows, metric) == (found.set, cost_metric):
        return gain + at_worst
    place = f" on {'all of ' * is_part}{found.set}" * (rows != found.set)
    return f"{gain}, and {f'{cost_metric} ' * (cost_metric != metric)}{-found.cost}{place}{at_worst}"


def _on_the_whole(found: Finding, with_changes: bool) -> Iterator[str]:
    if found.hard_rows.endswith("/exchanged"):
        yield (
            f"The rows of {found.hard_rows} were made from {found.set}'s own texts, by exchanging two "
            "words, and labelled by that rule."
        )
    for name, change in found.changes.items() if with_changes else ():
        if name not in (found.cost_metric or found.metric, *HARMS):
            title = "plain accuracy" if name == "accuracy" else METRIC_NAMES[name]
            yield f"{title[0].upper()}{title[1:]} {_went(change, is_gap=name.endswith(('gap', 'contrast')))}."
    if found.unsettled:
        yield (
            f"Of {count_of(found.changed_answers or 0, 'changed answer')} in {found.cost.rows or 0:,}, "
            f"{found.unsettled:,} have no label, and count as broken."
        )
    cost = found.listed_cost
    if cost:
        texts = count_of(cost.rows or 0, "text")
        bound = " at worst" if found.unsettled else ""
        yield f"On the {texts} with a listed word, accuracy changed by {-cost}{bound}."


def _on_groups(found: Finding) -> Iterator[str]:
    known = {name: each for name, each in found.groups.items() if each.before is not None}
    worst = found.worst_group
    if worst in known:
        rows, kind = count_of(known[worst].rows or 0, "row"), "class" if found.groups_are_classes else "group"
        yield f"The worst {kind} is '{excerpt(worst, 80)}', with {rows}. It {_went(known[worst])}."
    for name in (found.best_case or found).fallen[:_MOST_GROUPS_NAMED]:
        yield f"'{excerpt(name, 80)}' clearly lost" + (
            f": it {_went(known[name])}." if name in known else "."
        )


def _on_rivals(verdict: Verdict) -> Iterator[str]:
    found, rival = verdict.finding, verdict.finding.over_threshold
    if verdict.outcome == "collapsed" or found.gain.points <= 0:
        return
    if found.gain.points > found.net_gain.points + 0.05:
        means = "a moved threshold or by guessing" if found.hard_rows != found.set else "guessing"
        means = "being less sure" if found.metric == "closing" else means
        yield f"Beyond what the baseline gains by {means}: {found.net_gain}."
    if rival and rival.points < found.gain.points - 0.05:
        yield f"Against the baseline with its threshold moved as far, the gain is {rival}."


def _on_the_choice(verdict: Verdict) -> Iterator[str]:
    found = verdict.finding
    if verdict.is_at_rate:
        yield "Both models, and the saved one, have their threshold moved to the false-positive rate."
    if verdict.winner == THRESHOLD:
        beaten = "No trained repair did clearly better, so this" if len(verdict.candidates) > 2 else "This"
        yield f"{beaten} is the baseline with only its threshold moved. It has learnt nothing new."
    elif verdict.share:
        repair = f"the repair by {verdict.winner}" if verdict.candidates else "the repair"
        moved = ", and its threshold is moved" * (found.metric in HARMS)
        yield f"The model holds {verdict.share:.0%} of {repair}, within max_loss: {verdict.limit:g}{moved}."
    if verdict.share is not None and found.cost.rows:
        yield f"These figures are from {found.cost.rows:,} rows of {found.set} that had no say in the choice."


def _next_try(verdict: Verdict) -> str:
    """Only what the recipe would accept, and what the user has not been told to write."""
    found, method = verdict.rejected or verdict.finding, verdict.method
    if not found.has_hard_rows and verdict.outcome == "unclear" and found.gain.before is not None:
        name = "Add a bias model" if method else "Name the shortcut with --words"
        return f" {name}, without which a gain has nowhere to show."
    if found.metric == "closing" and found.net_gain.low <= 0:
        return " The gap did not clearly close, and any added word moves a model by a few points."
    if method.get("direction") == "away":
        return " method.direction=toward is the more reliable."
    if method and verdict.max_loss is None and found.cost.points > USUAL_MAX_LOSS:
        return f" Set max_loss={USUAL_MAX_LOSS} to take only as much of the repair as is cheap."
    if found.gain.low > 0 and found.net_gain.points <= 0:
        return " Guessing, or moving its threshold, gains as much."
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


def _went(change: Estimate, is_gap: bool = False) -> str:
    before, after = (
        abs(max(each, 0.0)) for each in (change.before or 0, (change.before or 0) + change.points)
    )
    return (
        f"went from {before:.1f} to {after:.1f} points"
        if is_gap
        else f"went from {before:.1f}% to {after:.1f}%"
    )


def _quoted(names: list[str]) -> str:
    return ", ".join(f"'{excerpt(name, 80)}'" for name in names[:_MOST_GROUPS_NAMED]) + ", ..." * (
        len(names) > _MOST_GROUPS_NAMED
    )
