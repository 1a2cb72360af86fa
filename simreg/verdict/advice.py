"""What to do after a verdict, and why a model has not passed the gate."""

import math

from simreg.data.scoring import TINY_GROUP
from simreg.support.wording import count_of
from simreg.verdict.estimate import Z_95
from simreg.verdict.finding import Finding
from simreg.verdict.goal import HARMS, USUAL_MAX_LOSS
from simreg.verdict.parts import doubtful, fallen, paid
from simreg.verdict.phrasing import fall_of, gap_name, part_name, quoted
from simreg.verdict.rule import Verdict, has_gained, has_lost_a_cure, rows_needed, uncured

# A gain of this many standard errors is found four times in five.
_FINDABLE = Z_95 + 0.84
_MOST_TIMES_THE_ROWS = 20


def advice(verdict: Verdict) -> str:
    found = verdict.finding
    if verdict.outcome == "helped":
        if verdict.max_loss is None and found.cost.points > USUAL_MAX_LOSS:
            remedy = ", or set max_loss to pay less" if verdict.method else ""
            return f"Use the model if that cost is acceptable{remedy}."
        parts, limit = found.at_best.parts, verdict.part_limit
        has_price = found.metric in HARMS or paid(parts, limit) or fallen(parts, limit)
        return "Use the model if that price is acceptable." if has_price else "Use the model."
    said = _remedy(verdict)
    if verdict.is_accepted:
        return f"{said} The release that made this run put the repair in model/ all the same."
    is_in_a_run = verdict.method and verdict.outcome != "collapsed"
    return f"{said} If you accept the risk, the new model is in main/." if is_in_a_run else said


def gate_reason(verdict: Verdict, has_failed: bool) -> str:
    """Why a model has not passed `--fail-on`."""
    found = verdict.finding
    if has_failed:
        lost = fallen(found.at_best.parts, verdict.part_limit)
        return (
            f"the {part_name(lost[0])} have clearly fallen." if lost else f"the outcome is {verdict.outcome}."
        )
    if found.unsettled or verdict.wants_labels or verdict.to_label:
        return f"Too few labels to tell. {_labels_wanted(verdict)}"
    return f"Too few rows to tell. {_rows_wanted_for_safety(verdict)}"


def _remedy(verdict: Verdict) -> str:
    found = verdict.shown
    if found.baseline_at_chance:
        return "The baseline is at chance too, so the task needs more training or a larger model first."
    if found.is_training_set:
        return "These are the training rows, which cannot show a gain: put held-out rows under data.eval."
    if has_lost_a_cure(found.changes):
        return "Keep the baseline. The repair blurs words that must differ, or undoes an earlier mend."
    if found.metric == "closing" and fallen(found.at_best.parts, verdict.part_limit):
        return (
            "Keep the baseline. The listed words seem to matter to the label, which is a case for --words, "
            "or else the model has learnt little but them."
        )
    if pairs := uncured(found):
        worst = max(pairs, key=lambda each: each.gap[1])
        return (
            f"Keep the baseline. After the repair {gap_name(worst)} is still {worst.gap[1]:.1f} points, and "
            f"{worst.flips[1]:.0f}% of the answers flip. Try more train.max_steps or a shorter list or, "
            "if the words matter to the label, --words."
        )
    if verdict.wants_labels:
        return f"Keep the baseline for now. {_labels_wanted(verdict)}"
    if has_gained(found) and not (verdict.rejected or fallen(found.at_best.parts, verdict.part_limit)):
        if found.metric == "closing" and found.at_best.cost.points > verdict.limit:
            return (
                f"Keep the baseline. The cure costs more than the limit of {verdict.limit:g} points. If "
                f"it is worth that, run it again with --max-loss {math.ceil(found.cost.high)} --overwrite."
            )
        if verdict.outcome == "unclear" and verdict.max_loss is not None:
            return f"Keep the baseline for now. The gain is real. {_rows_wanted_for_safety(verdict)}"
    return f"Keep the baseline. {_next_try(verdict)}".rstrip()


def _labels_wanted(verdict: Verdict) -> str:
    if verdict.to_label is None:
        return "More labels would settle it: `simreg evaluate --to-label FILE` writes the rows that need one."
    return (
        f"Labels would settle it. Fill in the blank ones in {verdict.to_label}, and run the same command "
        "again. It trains nothing."
    )


def _rows_wanted_for_safety(verdict: Verdict) -> str:
    found, limit = verdict.finding, verdict.part_limit
    if parts := [*fallen(found.parts, limit), *doubtful(found.parts, limit)]:
        return f"{fall_of(parts[0])}, and it takes more such rows to show that this is chance."
    return (
        f"On {count_of(found.cost.rows or 0, 'row')} the cost may be {found.cost.high:.1f} points. It takes "
        f"about {rows_needed(found, verdict.limit):,} rows to show that its cost is within the limit."
    )


def _next_try(verdict: Verdict) -> str:
    """Only what the recipe would accept, and what the user has not been told to write."""
    found, method = verdict.shown, verdict.method
    if not found.has_hard_rows and verdict.outcome == "unclear" and found.gain.before is not None:
        name = "Add a bias model" if method else "Name the shortcut with --words"
        return f"{name}, without which a gain has nowhere to show."
    if found.metric == "closing" and found.net_gain.low <= 0:
        return "The gap did not clearly close, and any added word moves a model by a few points."
    if found.metric == "closing" and verdict.rejected:
        return "On the rows that chose, it seemed to cost more than --max-loss allows."
    if method.get("direction") == "away":
        return "method.direction=toward is the more reliable."
    if method and verdict.max_loss is None:
        is_costly = found.cost.points > USUAL_MAX_LOSS or fallen(found.parts, verdict.part_limit)
        if is_costly:
            return f"Set max_loss={USUAL_MAX_LOSS} to take only as much of the repair as is cheap."
    if found.gain.low > 0 and found.net_gain.points <= 0:
        return "Guessing, or moving its threshold, gains as much."
    if verdict.outcome == "unclear" and (wanted := " ".join(_rows_wanted_for_gain(found))):
        return wanted
    can_try_others = method.get("name") not in (None, "auto") and found.has_hard_rows
    return "method=auto tries other methods." if can_try_others else ""


def _rows_wanted_for_gain(found: Finding) -> list[str]:
    rows, smallest = min(((each.rows or 0, name) for name, each in found.groups.items()), default=(0, ""))
    remarks, net = [], found.net_gain
    if found.metric == "worst_group" and smallest and rows < TINY_GROUP:
        remarks.append(f"Only {count_of(rows, 'row')} of {quoted(smallest)} judged it, which is too few.")
    if net.low <= 0 < net.points:
        times = math.ceil((_FINDABLE * (net.points - net.low) / Z_95 / net.points) ** 2)
        if times <= _MOST_TIMES_THE_ROWS:
            remarks.append(
                f"A gain of this size needs about {times} times as many rows in {found.set} to stand out."
            )
    return remarks
