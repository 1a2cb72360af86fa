"""Each trained model on each evaluation set."""

from typing import Any

import numpy as np

from simreg.data.labels import match_labels
from simreg.data.scoring import score
from simreg.training.layout import SCORED_STAGES
from simreg.training.stages import Stages

Metrics = dict[str, dict[str, dict[str, Any]]]


def score_stages(stages: Stages) -> Metrics:
    data = stages.task.data
    metrics: Metrics = {name: {} for name in SCORED_STAGES if name in stages.trained}
    for eval_name, examples in data.evals.items():
        match = match_labels(examples, stages.task.labels)
        logits = {name: stages.trained[name].logits(examples) for name in metrics}
        right = {name: match.predicted_ids(each) == match.gold_ids for name, each in logits.items()}
        for name, scores in metrics.items():
            scores[eval_name] = score(logits[name], examples, match)
            if "bias" in right and not data.counterparts:
                parts = {"aligned": right["bias"], "conflicting": ~right["bias"]}
                scores[eval_name] |= {part: _accuracy(right[name][rows]) for part, rows in parts.items()}
    for scores in metrics.values():
        for eval_name, forms in data.counterparts.items():
            for part, form in zip(("aligned", "conflicting"), forms, strict=True):
                scores[eval_name][part] = {key: scores[form][key] for key in ("accuracy", "count")}
    return metrics


def _accuracy(right: np.ndarray) -> dict[str, Any]:
    return {"accuracy": float(right.mean()) if len(right) else None, "count": len(right)}
