"""A stage with several labels. Each output is a task of two classes, and a row's loss is their mean."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps

import numpy as np
import torch
from torch import Tensor

from simreg.training.plan import Plan

_WEIGHTS = "output_weights"


def output_by_output(plan: Plan, criterion: Callable[..., Tensor], shape: tuple[int, ...]) -> Plan:
    """The plan's rows, weights and loss inputs may have a second axis, for the outputs."""
    weights = np.ones(shape)
    for factor in (plan.weights, plan.rows):
        weights *= 1 if factor is None else factor.reshape(len(factor), -1)

    @wraps(criterion)
    def of_sigmoids(logits: Tensor, labels: Tensor, **inputs: Tensor) -> Tensor:
        own, no_and_yes = inputs.pop(_WEIGHTS), torch.stack([torch.zeros_like(logits), logits], dim=-1)
        inputs = {name: each.flatten(0, 1) for name, each in inputs.items()}
        losses = criterion(no_and_yes.flatten(0, 1), labels.flatten(), **inputs)
        return (losses.view_as(own) * own).mean(dim=1)

    rows = None if plan.rows is None else np.any(plan.rows.reshape(len(weights), -1), axis=1)
    inputs = plan.loss_inputs | {_WEIGHTS: weights}
    return replace(plan, rows=rows, weights=None, criterion=of_sigmoids, loss_inputs=inputs)
