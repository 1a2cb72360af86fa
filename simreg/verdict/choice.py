"""How much of a repair to keep. Some development rows choose, and the others are left to judge."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from simreg.data.labels import NO_CLASS
from simreg.data.scoring import recalls
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.estimate import Estimate
from simreg.verdict.goal import HARMS, Goal, is_affordable
from simreg.verdict.intervals import gain
from simreg.verdict.parts import fallen, parts_of
from simreg.verdict.rule import has_lost_a_cure

QUARTERS = (0.25, 0.5, 0.75, 1.0)
_MOST_CHOOSING_ROWS = 5000
# A row's answer counts in part while its lead is within about this fraction of the median lead. More would
# hold a repair back, since it narrows the lead of right answers too, but a worst group's few rows need it.
_SOFTNESS, _GROUP_SOFTNESS = 0.03, 0.1
# The fractions of the rows, strongest shortcut first, that the merit is averaged over.
_TIERS = (1.0, 0.3, 0.1, 0.03)
_LEAST_TIER_ROWS = 15
# In standard errors, the merit that a part of a repair needs where the whole of it does harm.
_CLEAR = 2.0
# In points. A fraction of a smaller gap would be mostly noise.
_LEAST_GAP = 1.0
# As a fraction of the gap: a point of accuracy that is clearly gained, which only labels can show.
_WORTH_OF_A_POINT = 0.05
# The verdict counts the parts on twice the rows, and so finds falls that are less clear on these.
_CAUTION = 0.6
# Multiples of the threshold's price at which a harm is counted, since one count would be too noisy.
_PRICES = (0.5, 0.75, 1.0, 1.25, 1.5)
# The copies whose gap is not to change.
_KEPT = ("kept_gap", "contrast")
_NO_CHANGE = Estimate(0, 0, 0)


@dataclass(frozen=True)
class Point:
    """A share of a repair, on the choosing rows. Share 0 is the baseline."""

    share: float
    merit: float = 0.0
    merit_error: float = 0.0
    cost: Estimate = _NO_CHANGE
    is_affordable: bool = True


@dataclass(frozen=True)
class Search:
    best: Point
    tried: list[Point]

    @property
    def promise(self) -> tuple[float, float]:
        """The best merit and, for where no share is both cheap and good, the best at any cost."""
        return self.best.merit, max(each.merit for each in self.tried if each.share)


def choosing_rows(groups: np.ndarray, fraction: float = 0.5) -> np.ndarray:
    """So much of each group, or less of a large set. They are the same whatever the model and its seed."""
    fraction = min(fraction, _MOST_CHOOSING_ROWS / len(groups))
    order = np.lexsort((np.random.default_rng(0).random(len(groups)), groups))
    chosen = np.empty(len(groups), bool)
    chosen[order] = np.diff(np.floor(fraction * np.arange(len(groups) + 1))) > 0
    return chosen


def search(
    at: Callable[[float], Evaluation],
    goal: Goal,
    shares: Sequence[float] = QUARTERS,
    halvings: int = 2,
    is_threshold: bool = False,
) -> Search:
    """The share of the highest merit within the limit. `at` gives a share's answers on the choosing rows.

    It tries `shares`, which include 1, and then closes in on the better side of the best.
    """
    points = {0.0: Point(0.0)} | {share: _point(share, at(share), goal, is_threshold) for share in shares}
    whole = points[1.0]
    noise, is_too_costly = _CLEAR * whole.merit_error, whole.cost.low > (goal.max_loss or 0)
    does_harm = whole.merit < (noise if is_too_costly else -noise)

    def best() -> Point:
        fit = (each for each in points.values() if each.merit >= does_harm * _CLEAR * each.merit_error)
        return max((each for each in fit if each.is_affordable), key=lambda each: (each.merit, -each.share))

    for _ in range(halvings):
        ordered = sorted(points)
        place = ordered.index(centre := best().share)
        beside = [share for share in ordered[max(place - 1, 0) : place + 2] if share != centre]
        share = (centre + max(beside, key=lambda share: points[share].merit)) / 2
        points[share] = _point(share, at(share), goal, is_threshold)
    return Search(best(), sorted(points.values(), key=lambda each: each.share))


def _point(share: float, evaluation: Evaluation, goal: Goal, is_threshold: bool) -> Point:
    if goal.moves_threshold and not is_threshold:
        evaluation = evaluation.shifted(*goal.offsets(evaluation))
    if goal.metric == "closing":
        # A cure is whole or none, and only the verdict can say whether the texts with the words can bear it.
        listed = evaluation.listed
        has_others = listed is None or not listed.all()
        evaluation = evaluation[~listed] if listed is not None and has_others else evaluation
        costs = [_likely_cost(each) for each in evaluation.outputs if has_others or each.is_labelled]
        cost = max(costs, key=lambda each: each.points, default=_NO_CHANGE)
        # Those are few rows, and the verdict can ask for labels, so the choice takes no margin.
        is_cheap = goal.max_loss is None or cost.points <= goal.max_loss
        merit, error = _closed(evaluation)
        merit += _WORTH_OF_A_POINT * max(-cost.high, 0)
    else:
        costs = [-gain(each, goal.cost_metric) for each in evaluation.outputs]
        cost = max(costs, key=lambda each: each.points)
        is_cheap = all(is_affordable(each, goal.max_loss) for each in costs)
        merits = [
            _harm_cut(each, goal, is_threshold) if goal.metric in HARMS else _merit(each, goal.metric)
            for each in evaluation.by_output
        ]
        merit, error = np.mean(merits, axis=0).tolist()
    changes = {name: each.change() for name, each in evaluation.copies.items() if name in _KEPT}
    parts = [each for each in parts_of(evaluation, goal) if each.unsettled is None]
    does_harm = has_lost_a_cure(changes) or fallen(parts, goal.max_loss or 0, _CAUTION)
    # Rounded, so that the last bits of a sum never decide, and a trifle loses to the baseline.
    return Point(share, round(100 * float(merit), 1), 100 * error, cost, is_cheap and not does_harm)


def _likely_cost(rows: Answers) -> Estimate:
    """Where a label is missing, the baseline's probabilities stand in."""
    chances = softmax(rows.before, axis=1)
    doubted = chances.max(axis=1) - chances[np.arange(len(rows)), rows.after.argmax(axis=1)]
    known = rows.right(rows.before).astype(float) - rows.right(rows.after)
    losses = np.where(rows.gold == NO_CLASS, doubted, known)
    margin = 2 * losses.std() / len(rows) ** 0.5
    return Estimate.of(losses.mean(), losses.mean() - margin, losses.mean() + margin)


def _closed(evaluation: Evaluation) -> tuple[float, float]:
    """The fraction of the gap that is closed, as the mean over the lists and the words kept from training.

    It goes by shifts, since a gap in probability rests on the few texts that the baseline is unsure of.
    """
    fractions, errors = [], []
    for name, copies in evaluation.copies.items():
        if name not in _KEPT:
            closing, gap = copies.net_closing("shifts"), max(copies.means("shifts")[0], _LEAST_GAP)
            fractions.append(closing.points / gap)
            errors.append(closing.standard_error / gap)
    return float(np.mean(fractions)), float(np.mean(errors))


def _harm_cut(evaluation: Evaluation, goal: Goal, is_threshold: bool) -> tuple[float, float]:
    """By how much the harm falls at one price for all: what the baseline's threshold pays."""
    at_risk, others = goal.harm_and_price(evaluation)
    own, moved = (
        (~others.right(others.before + x)).sum() for x in (0, goal.cutting(at_risk, at_risk.before))
    )
    if is_threshold:
        moved = (~others.right(others.after)).sum()
    errors = (round(own + factor * (moved - own)) for factor in _PRICES)
    cuts = [
        [
            at_risk.right(x + goal.at_price(others, y, count))
            for x, y in ((at_risk.after, others.after), (at_risk.before, others.before))
        ]
        for count in errors
    ]
    model, rival = np.mean(cuts, axis=0)
    return float((model - at_risk.right(at_risk.before)).mean()), _standard_error(model - rival)


def _merit(evaluation: Evaluation, metric: str) -> tuple[float, float]:
    """The gain to choose by, and its standard error.

    The gain on the hard rows keeps rising while a model learns the reverse shortcut. So hard and ordinary
    rows count alike, and those count most where the shortcut is strongest, since there it reverses first.
    """
    if metric == "worst_group":
        rows = evaluation.whole
        before, after = (_credit(rows, logits, _GROUP_SOFTNESS) for logits in (rows.before, rows.after))
        strata = rows.strata(metric)
        was, now = (recalls(each, strata) for each in (before, after))
        return now.min() - was.min(), _standard_error((after - before)[strata == was.argmin()])
    terms = [_weighted_changes(rows, kept, metric) for rows, kept in _sides(evaluation)]
    return sum(mean for mean, _ in terms), float(np.sqrt(sum(variance for _, variance in terms)))


def _sides(evaluation: Evaluation) -> Iterator[tuple[Answers, np.ndarray]]:
    """Sets of rows, with weights that add up to 1 over all of them."""
    wrong, confidence = evaluation.conflicting, evaluation.confidence
    sides = evaluation.ordinary_and_hard
    if sides is None:
        yield evaluation.whole, np.full(len(evaluation.whole), 1 / len(evaluation.whole))
    elif wrong is None or confidence is None:
        yield from ((rows, np.full(len(rows), 0.5 / len(rows))) for rows in sides)
    else:
        tiers = [confidence >= np.quantile(confidence, 1 - each) for each in _TIERS]
        tiers[1:] = [t for t in tiers[1:] if min(wrong[t].sum(), (~wrong[t]).sum()) >= _LEAST_TIER_ROWS]
        for rows, side in zip(sides, (~wrong, wrong), strict=True):
            yield rows, np.mean([tier[side] / tier[side].sum() for tier in tiers], axis=0) / 2


def _weighted_changes(rows: Answers, weights: np.ndarray, metric: str) -> tuple[float, float]:
    strata = rows.strata(metric)
    weights = weights * weights.sum() / (np.bincount(strata, weights)[strata] * (strata.max() + 1))
    changes = _credit(rows, rows.after) - _credit(rows, rows.before)
    mean = weights @ changes
    return float(mean), float(weights**2 @ (changes - mean / weights.sum()) ** 2)


def _credit(rows: Answers, logits: np.ndarray, softness: float = _SOFTNESS) -> np.ndarray:
    """1 for a right answer and 0 for a wrong one, but between for a close call, which steadies a choice."""
    right, wrong = (np.where(mask, logits, -np.inf).max(axis=1) for mask in (rows.allowed, ~rows.allowed))
    lead = right - wrong
    return expit(lead / (softness * np.median(abs(lead)) + 1e-9))


def _standard_error(values: np.ndarray) -> float:
    return float(np.sqrt(values.var() / len(values) + 1 / (len(values) + 2) ** 2))
