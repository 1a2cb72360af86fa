"""Each trained model on each evaluation set."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simreg.bias.base import Bias
from simreg.data.labels import match_labels
from simreg.data.scoring import score
from simreg.stages.runner import Runner
from simreg.storage.layout import SCORED_STAGES
from simreg.verdict.answers import Answers

_PART_METRICS = ("accuracy", "balanced_accuracy", "macro_f1")
Metrics = dict[str, dict[str, dict[str, Any]]]


def bias_logits_by_set(stages: Runner, bias: Bias | None) -> dict[str, np.ndarray]:
    """Planted sets need none, since their forms are aligned and conflicting by construction."""
    if bias is None or stages.task.data.counterparts:
        return {}
    found = {
        name: bias.eval_logits(stages, stages.trained.get("bias"), name) for name in stages.task.data.evals
    }
    return {name: logits for name, logits in found.items() if logits is not None}


def score_stages(
    stages: Runner, conflicting: Mapping[str, np.ndarray], baseline_offsets: np.ndarray
) -> Metrics:
    data = stages.task.data
    metrics: Metrics = {name: {} for name in SCORED_STAGES if name in stages.trained}
    for eval_name, examples in data.evals.items():
        match, wrong = match_labels(examples, stages.task.labels), conflicting.get(eval_name)
        parts = {} if wrong is None else {"aligned": ~wrong, "conflicting": wrong}
        for name, scores in metrics.items():
            logits = stages.trained[name].logits(examples) + (baseline_offsets if name == "baseline" else 0)
            scores[eval_name] = score(logits, examples, match, data.groups_of and data.groups_of(examples))
            answers = Answers.of(logits, logits, match)
            scores[eval_name] |= {part: _part_scores(answers[rows]) for part, rows in parts.items()}
    for scores in metrics.values():
        for eval_name, forms in data.counterparts.items():
            for part, form in zip(("aligned", "conflicting"), forms, strict=True):
                scores[eval_name][part] = {key: scores[form][key] for key in ("count", *_PART_METRICS)}
    return metrics


def _part_scores(rows: Answers) -> dict[str, Any]:
    scores = {metric: rows.score(rows.after, metric) if len(rows) else None for metric in _PART_METRICS}
    return scores | {"count": len(rows)}
