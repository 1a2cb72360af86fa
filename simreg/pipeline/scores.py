"""Each trained model on each evaluation set."""

from typing import Any

import numpy as np

from simreg.bias.base import Bias
from simreg.data.labels import match_labels
from simreg.data.scoring import score
from simreg.training.layout import SCORED_STAGES
from simreg.training.stages import Stages

Metrics = dict[str, dict[str, dict[str, Any]]]


def score_stages(stages: Stages, bias: Bias | None) -> Metrics:
    data = stages.task.data
    metrics: Metrics = {name: {} for name in SCORED_STAGES if name in stages.trained}
    for eval_name, examples in data.evals.items():
        match = match_labels(examples, stages.task.labels)
        parts = {}
        if bias and not data.counterparts:
            verdicts = bias.eval_logits(stages, stages.trained.get("bias"), eval_name)
            if verdicts is not None:
                aligned = match.predicted_ids(verdicts) == match.gold_ids
                parts = {"aligned": aligned, "conflicting": ~aligned}
        for name, scores in metrics.items():
            logits = stages.trained[name].logits(examples)
            right = match.predicted_ids(logits) == match.gold_ids
            scores[eval_name] = score(logits, examples, match)
            scores[eval_name] |= {part: _accuracy(right[rows]) for part, rows in parts.items()}
    for scores in metrics.values():
        for eval_name, forms in data.counterparts.items():
            for part, form in zip(("aligned", "conflicting"), forms, strict=True):
                scores[eval_name][part] = {key: scores[form][key] for key in ("accuracy", "count")}
    return metrics


def _accuracy(right: np.ndarray) -> dict[str, Any]:
    return {"accuracy": float(right.mean()) if len(right) else None, "count": len(right)}
