"""What a verdict found, in words, and as the JSON that holds them beside its findings."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from simreg.data.scoring import METRIC_NAMES
from simreg.support.wording import count_of
from simreg.verdict.advice import advice
from simreg.verdict.answers import CONFLICTING
from simreg.verdict.estimate import signed
from simreg.verdict.finding import OWN_GAPS, Finding
from simreg.verdict.goal import HARMS
from simreg.verdict.parts import fallen, paid
from simreg.verdict.phrasing import TRADES, fall_of, gap_name, quoted, rate_name, went
from simreg.verdict.rule import Verdict

THRESHOLD = "threshold"
_MOST_PARTS_NAMED = 2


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
        "threshold": verdict.threshold,
        "to_label": verdict.to_label,
        "rejected": verdict.rejected and asdict(verdict.rejected),
        "findings": {name: asdict(each) for name, each in verdict.findings.items()},
    }


def summary(verdict: Verdict, is_public: bool = False) -> str:
    """A public one names no group and no listed word, which may be values from the data."""
    label, found = verdict.outcome.capitalize(), verdict.shown
    if verdict.outcome == "collapsed":
        return f"Collapsed: the model does no better than chance on {found.set}."
    changes = _changes(replace(found, pairs=[]) if is_public else found)
    if verdict.rejected:
        repair = "the most promising one" if verdict.candidates else "the whole repair"
        start = f"{label}: no repair was worth keeping. With {repair},"
    else:
        start = f"{label}, by a moved threshold:" if verdict.winner == THRESHOLD else f"{label}:"
    return " ".join([f"{start} {changes}.", *_on_parts(verdict, is_public)])


def notes(verdict: Verdict, with_changes: bool = True) -> list[str]:
    """What qualifies the summary, with what matters most first. A page shows the changes by itself."""
    found = verdict.finding
    lines = [] if verdict.rejected else [*_on_the_whole(found, with_changes), *_on_rivals(verdict)]
    if found.missing_groups:
        lines.append(
            f"{found.set} has no rows of {quoted(*found.missing_groups)}, so nothing is known of them."
        )
    if found.pairs and not found.has_listed_texts:
        lines.append(
            f"No text of {found.set} holds a listed word, so nothing is known of the cost on such texts."
        )
    if found.at_chance and found.follows_token:
        lines.append("Without the planted token the model is at chance: it has not learnt the task.")
    lines += _on_the_choice(verdict)
    for name, other in verdict.findings.items() if with_changes else ():
        area = f" Its AUC there went from {other.auc[0]:.1f} to {other.auc[1]:.1f}." if other.auc else ""
        if name != found.set and other.at_best.cost.low > 0 and verdict.outcome == "helped":
            lines.append(f"It is clearly worse than the baseline on {name}: {-other.cost}.{area}")
        elif name != found.set and other.cost.high < 0:
            lines.append(
                f"It is clearly better on {name}, which has no say in the verdict: {-other.cost}.{area}"
            )
    return lines


def _changes(found: Finding) -> str:
    metric, cost_metric = (METRIC_NAMES[each] for each in (found.metric, found.cost_metric or found.metric))
    if found.metric in HARMS and found.metric in found.changes:
        harm, price = (
            f"{name.replace('-', ' ')}, {rate_name(found, name)}, {went(change)} of {change.rows or 0:,}"
            for name in (found.metric, HARMS[found.metric])
            for change in [found.changes[name]]
        )
        return f"{harm} on {found.set}. The price is that {price}"
    is_part = found.hard_rows == CONFLICTING.format(found.set)
    rows = f"the bias-conflicting rows of {found.set}" if is_part else found.hard_rows
    gain, cost, place = f"{metric} {found.gain} on {rows}", f"{cost_metric} {-found.cost}", f" on {found.set}"
    if found.pairs:
        before, after = found.pairs[0].gap
        gain = (
            f"{gap_name(found.pairs[0], len(found.pairs) > 1)} went from {before:.1f} to {after:.1f} points"
        )
    elif found.cost_output:
        gain += ", as the mean over the outputs"
    if found.cost_output:
        place += f" in its worst output, {quoted(found.cost_output)},"
    if found.unsettled:
        least, most = (signed(-each.cost.points) for each in (found, found.at_best))
        lacking = count_of(found.unsettled, "changed answer")
        cost = f"{cost_metric}{place} changed by between {least} and {most} points, with {lacking} unlabelled"
        return cost if (rows, metric) == (found.set, cost_metric) else f"{gain}, and {cost}"
    if (rows, metric, found.cost_output) == (found.set, cost_metric, None):
        return gain
    if is_part:
        place = f" on all of {found.set}"
    return f"{gain}, and {-found.cost if cost_metric == metric else cost}{place.rstrip(',')}"


def _on_parts(verdict: Verdict, is_public: bool) -> Iterator[str]:
    """The parts that have fallen too far or, without any, those with which the gain is paid for."""
    found, limit = verdict.shown, verdict.part_limit
    lost = fallen(found.at_best.parts, limit)
    # The first sentence has given the price of `reduce`.
    traded = (x for x in paid(found.at_best.parts, limit) if not (x.trade and x.trade.kind == "price"))
    named = lost or [*traded]
    for part in named[:_MOST_PARTS_NAMED]:
        reason = (
            TRADES[part.trade.kind] if part.trade else f"That is not clearly over the limit of {limit:g}."
        )
        yield f"{fall_of(part, is_public)}." if lost else f"{fall_of(part, is_public)}. {reason}"
        if not lost:
            break
    rest = len(named) - (_MOST_PARTS_NAMED if lost else 1)
    if rest > 0:
        yield f"The table of parts has {count_of(rest, 'more such fall')}."


def _on_the_whole(found: Finding, with_changes: bool) -> Iterator[str]:
    if found.hard_rows.endswith("/exchanged"):
        yield (
            f"The rows of {found.hard_rows} were made from {found.set}'s own texts, by exchanging two "
            "words, and labelled by that rule."
        )
    said = (found.cost_metric or found.metric, *HARMS, *(OWN_GAPS if found.pairs else ()))
    for name, change in found.changes.items() if with_changes else ():
        if name not in said:
            title = "plain accuracy" if name == "accuracy" else METRIC_NAMES[name]
            if name in ("recall", "false_positive_rate"):
                title += f", {rate_name(found, name)},"
            yield f"{title[0].upper()}{title[1:]} {went(change, is_gap=name.endswith(('gap', 'contrast')))}."
    if found.unsettled:
        yield (
            f"Of {found.cost.rows or 0:,} answers, {found.changed_answers or 0:,} changed. For the verdict, "
            "those without a label count as broken."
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
        yield f"The model holds {verdict.share:.0%} of {repair}."
    if verdict.threshold is not None and found.negative_and_positive:
        flagged = quoted(found.negative_and_positive[1])
        yield (
            f"The new threshold is {verdict.threshold:.4g}: a text is called {flagged} if its probability "
            "was above that before the move. The saved model has the move built in, so use it with 0.5."
        )
    if verdict.share is not None and found.cost.rows:
        rows = f"{found.cost.rows:,} rows of {found.set}"
        yield f"The gain and the cost are from {rows} that had no say in the choice."
