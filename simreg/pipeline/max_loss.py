"""The largest share of a repair that the development set can pay for, and the curve that it lies on."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simreg.data.labels import match_labels
from simreg.pipeline.repairs import Repair
from simreg.stages.task import Task
from simreg.verdict.bootstrap import Answers
from simreg.verdict.finding import CONFLICTING

_GRID = (0.0, 0.25, 0.5, 0.75, 1.0)
# Each takes a pass over the development set. Four find the share to 1/64.
_HALVINGS = 4


def largest_share(cost: Callable[[float], float], max_loss: float) -> float:
    """The cost need not rise steadily, so the search starts from the grid's last affordable share."""

    def is_affordable(share: float) -> bool:
        return cost(share) <= max_loss + 1e-9

    share = next(each for each in reversed(_GRID) if is_affordable(each))
    for halving in range(1, _HALVINGS + 1):
        if share < 1 and is_affordable(further := share + _GRID[1] / 2**halving):
            share = further
    return share


def trace_curve(
    repair: Repair,
    task: Task,
    development: str,
    conflicting: Mapping[str, np.ndarray],
    max_loss: float,
    metric: str,
) -> dict[str, Any]:
    """The content of a run's curve file. Only the development set has a say in its `share`.

    Under "accuracy" it holds the run's metric.
    """
    matches = {name: match_labels(examples, task.labels) for name, examples in task.data.evals.items()}

    def answers(share: float, name: str) -> Answers:
        examples = task.data.evals[name]
        logits = repair.logits(share, examples)
        return Answers.of(
            logits, logits, matches[name], task.data.groups_of and task.data.groups_of(examples)
        )

    def accuracies(share: float) -> dict[str, float]:
        sets = {name: answers(share, name) for name in matches}
        found = {name: rows.score(rows.after, metric) for name, rows in sets.items()}
        parts = {
            CONFLICTING.format(name): sets[name][rows] for name, rows in conflicting.items() if rows.any()
        }
        return found | {name: rows.score(rows.after, metric) for name, rows in parts.items()}

    def on_development(share: float) -> float:
        rows = answers(share, development)
        return rows.score(rows.after, metric)

    chosen = largest_share(lambda share: 100 * (on_development(0.0) - on_development(share)), max_loss)
    return {
        "max_loss": max_loss,
        "share": chosen,
        "points": [{"share": share, "accuracy": accuracies(share)} for share in sorted({*_GRID, chosen})],
    }
