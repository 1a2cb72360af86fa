"""What else a run could have given, on the rows that judge, for the report to draw."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from simreg.verdict.answers import Evaluation
from simreg.verdict.goal import Goal

_THRESHOLDS = 60


def share_point(
    share: float, evaluations: Sequence[Evaluation], development: str, goal: Goal
) -> dict[str, Any]:
    """It has the run's metric on each set and its hard rows, and under "whole" the one that is limited."""
    sets = defaultdict(list)
    for each in (output for evaluation in evaluations for output in evaluation.by_output):
        sets[each.name].append(each.whole)
        if sides := each.ordinary_and_hard:
            sets[each.hard_rows].append(sides[1])

    def score(name: str, metric: str) -> float:
        return fmean(rows.score(rows.after, metric) for rows in sets[name])

    scores = {name: score(name, goal.metric) for name in sets}
    return {"share": share, "accuracy": scores, "whole": score(development, goal.cost_metric)}


def error_curves(evaluation: Evaluation, goal: Goal) -> Mapping[str, list[list[float]]]:
    """For each model, the rates of the harm and of its price: at its own threshold, and then at others."""
    at_risk, others = goal.harm_and_price(evaluation)
    curves = {}
    for stage, side in (("baseline", "before"), ("main", "after")) if len(at_risk) and len(others) else ():
        harmed, paying = (
            logits[:, 1 - goal.spared] - logits[:, goal.spared]
            for logits in (getattr(at_risk, side), getattr(others, side))
        )
        cuts = np.quantile([*harmed, *paying], np.linspace(0, 1, _THRESHOLDS))
        cuts = np.sort([0.0, *cuts, *np.quantile(harmed, np.linspace(0, 1, _THRESHOLDS))])
        curves[stage] = [[float((harmed > cut).mean()), float((paying <= cut).mean())] for cut in (0, *cuts)]
    return curves
