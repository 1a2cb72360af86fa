"""A subtraction folded into the weights: the baseline is trained to give the logits of the two models."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax
from torch import Tensor

from simreg.data.examples import Examples
from simreg.methods.evidence import Evidence
from simreg.stages.more_rows import with_more_rows
from simreg.stages.stage import Stage
from simreg.training.plan import Plan


@dataclass(frozen=True)
class Teacher:
    """The subtraction itself, on the development set. Its share is the strength, and it is never saved."""

    evidence: Evidence

    def logits(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        evidence, sets = self.evidence, self.evidence.task.data.evals
        known = (logits for name, logits in evidence.bias_logits.items() if sets[name] is examples)
        bias = next(known, None)
        return _subtracted(
            evidence, examples, _bias_logits(evidence, examples) if bias is None else bias, share
        )[places]


def folding_stage(evidence: Evidence, strength: float) -> Stage:
    """One pass at most, without dropout: the targets are exact, so there is no noise to guard against."""
    task, settings = evidence.task, evidence.settings
    train, random = task.data.train, np.random.default_rng(settings.seed)
    count = min(len(train), (settings.max_steps or math.inf) * settings.batch_size)
    assert evidence.bias is not None
    # A teacher labels any text for nothing, and real rows seldom have the shortcut at its strongest.
    made = evidence.bias.rows_of_shortcut(task, int(count) // 2, random)
    rows = np.sort(random.permutation(len(train))[: int(count) - len(made or ())])
    examples = train if len(rows) == len(train) else train.take(rows)
    bias = np.log(evidence.split.judged[rows].clip(min=1e-12))
    if made:
        examples, bias = with_more_rows(task, examples, made), np.vstack([bias, _bias_logits(evidence, made)])
    targets = _subtracted(evidence, examples, bias, strength).astype(np.float32)
    plan = Plan(criterion=logit_distance, loss_inputs={"targets": targets}, has_labels=False)
    own = {"epochs": 1, "dropout": 0.0, "balance": "none"}
    return Stage("main", plan, start="baseline", train=own, examples=examples, depends_on="folding")


def logit_distance(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """Unlike a divergence of probabilities, it still moves a model that is very sure."""
    return (logits - targets).var(dim=1)


def _bias_logits(evidence: Evidence, examples: Examples) -> np.ndarray:
    assert evidence.bias_model is not None
    return evidence.split.without_prior(evidence.bias_model.logits(examples))


def _subtracted(evidence: Evidence, examples: Examples, bias: np.ndarray, strength: float) -> np.ndarray:
    return evidence.baseline().logits(examples) - strength * log_softmax(bias, axis=1)
