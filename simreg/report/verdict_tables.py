"""A verdict's tables, for the terminal and the page: its parts, its listed words and its candidates."""

from simreg.report.scores import Table
from simreg.verdict.estimate import signed
from simreg.verdict.goal import HARMS
from simreg.verdict.parts import Part, doubtful, fallen, paid
from simreg.verdict.phrasing import part_name, quoted
from simreg.verdict.rule import Verdict, uncured

_MOST_PARTS, _MOST_PAIRS = 16, 6
_TRADES = {
    "gift": "gave up the shortcut's gift",
    "evening": "evened out",
    "guess": "gave up guessing",
    "price": "the price that you named",
}
_METHODS = {
    "threshold": "Only moves the point at which the baseline's answer changes.",
    "subtract": "Takes the bias model's answers off the baseline's, and trains the model to give the result.",
    "poe": "Trains beside the bias model, so that only what that gets wrong is left to learn.",
    "reweight": "Trains with less weight on the rows that the shortcut solves.",
    "group-dro": "Trains with more weight on whichever group does worst.",
    "simreg": "Trains while pulling the model's layers toward those of a guide that lacks the shortcut.",
    "clean-rows": "Trains with your own rows in which the shortcut does not hold.",
    "made-rows": "Subtracts the bias model, and trains on made rows in which two nouns are exchanged.",
    "consistency": "Trains the model to answer edited copies of a text alike, and all else as before.",
    "edited-rows": "Trains on the labelled rows, with the listed words deleted and put in at random.",
    "one-embedding": "Makes the model read all the listed words as one word.",
}


def parts_table(verdict: Verdict) -> Table:
    """Of too many parts, those that have lost most, and no word's that is unchanged."""
    found, limit = verdict.shown, verdict.part_limit
    worst, best = found.parts, found.at_best.parts
    states = {each.key: "too few rows to tell" for each in (*doubtful(worst, limit), *fallen(worst, limit))}
    if verdict.wants_labels or found.unsettled:
        states = dict.fromkeys(states, "needs labels")
    states |= {
        x.key: _TRADES[x.trade.kind] if x.trade else "fell, within the limit" for x in paid(best, limit)
    }
    states |= {each.key: "clearly fell" for each in fallen(best, limit)}
    ranked = sorted(worst, key=lambda x: (x.key not in states, x.is_word, x.fixed - x.broken))
    shown = {*[x for x in ranked if x.fixed or x.broken or not x.is_word][:_MOST_PARTS]}
    has_scores, has_blanks = (any((x.unsettled is None) == kind for x in shown) for kind in (True, False))

    def cells(part: Part) -> list[str]:
        change, blanks = part.change, part.unsettled or 0
        before = change.before or 0
        scores = [f"{part.rows:,}", f"{before:.1f}", f"{abs(before + change.points):.1f}"]
        return [
            part_name(part),
            *(scores if part.unsettled is None else ["-"] * len(scores) if has_scores else ()),
            f"{part.fixed:,}",
            f"{part.broken - blanks:,}",
            *([f"{blanks:,}"] if has_blanks else ()),
            states.get(part.key, ""),
        ]

    headings = [
        "",
        *(("rows", "baseline (%)", "new (%)") if has_scores else ()),
        "fixed",
        "broken",
        *(["changed, no label"] if has_blanks else ()),
        "",
    ]
    in_order = sorted((x for x in worst if x in shown), key=lambda x: (x.output, x.label))
    return headings, [*map(cells, in_order)]


def parts_title(verdict: Verdict) -> str:
    shown, count = len(parts_table(verdict)[1]), len(verdict.shown.parts)
    some = f", {shown} of {count:,}" if shown < count else ""
    return f"Each true class on {verdict.shown.set}, and its parts{some}"


def pairs_table(verdict: Verdict) -> Table:
    """The listed words with the widest gaps, and any that the repair has left."""
    pairs, left = verdict.shown.pairs, uncured(verdict.shown)
    rows = [
        [
            " against ".join(map(quoted, filter(None, x.names))),
            *(f"{each:.1f}" for each in (*x.gap, *x.flips)),
        ]
        for x in sorted(pairs, key=lambda each: each not in left)[:_MOST_PAIRS]
    ]
    return ["", "gap before", "gap after", "flips before (%)", "flips after (%)"], rows


def candidate_table(verdict: Verdict) -> Table:
    """For listed words the choice only guesses at a part of the cost, so that figure is left out."""
    is_closing = verdict.finding.metric == "closing"
    rows = [
        [
            each["name"],
            f"{each['share']:.0%}",
            signed(each["gain"]),
            *([] if is_closing else ["-" if each["cost"] is None else signed(each["cost"])]),
            f"{each['result']}: {each['reason']}" if each["reason"] else each["result"],
        ]
        for each in verdict.candidates
    ]
    return ["", "share", *(["gap closed (%)"] if is_closing else ["gain", "cost"]), "result"], rows


def terms_of(verdict: Verdict) -> dict[str, str]:
    """What the words of the candidates' table mean."""
    metric = verdict.finding.metric
    terms = {"share": "How far the weights moved from the baseline's toward the repair's."}
    if metric == "closing":
        terms["gap closed"] = "How much of the difference between edited copies of a text is gone."
    elif metric in HARMS:
        terms["gain"] = "The points by which that error falls, at the same price for every candidate."
    elif metric == "worst_group":
        terms["gain"] = "The points by which the worst group's accuracy rises."
    else:
        terms["gain"] = "The points gained when rows where the shortcut misleads count as much as all others."
    if metric != "closing":
        terms["cost"] = "The points that the model loses as a whole."
    if any("trial" in each["result"] for each in verdict.candidates):
        terms["trial"] = "A quarter of a candidate's training, which shows whether the rest is worth it."
    names = " + ".join(each["name"] for each in verdict.candidates).split(" + ")
    return terms | {name: _METHODS[name] for name in names if name in _METHODS}
