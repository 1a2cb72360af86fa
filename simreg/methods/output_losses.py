"""Methods that put the bias model's probabilities into the loss on the logits."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor

from simreg.methods.base import Method
from simreg.support.settings import Train
from simreg.training.plan import Plan
from simreg.training.stages.stage import Context, Stage

if TYPE_CHECKING:
    from simreg.training.stages.task import Task

# A bias model that rules the gold label out would make the loss infinite.
_LEAST_PROBABILITY = 1e-12


class ProductOfExperts(Method):
    """Clark et al., 2019: the model learns what the bias model leaves unexplained."""

    is_multi_label: ClassVar[bool] = True

    def plan(self, context: Context) -> Plan:
        log_bias = np.log(context.split.probabilities.clip(min=_LEAST_PROBABILITY))
        return Plan(criterion=product_loss, loss_inputs={"log_bias": log_bias})


def product_loss(logits: Tensor, labels: Tensor, log_bias: Tensor) -> Tensor:
    return F.cross_entropy(logits + log_bias, labels, reduction="none")


class ConfidenceRegularization(Method):
    """Utama et al., 2020: distil the baseline, flattened where the bias model is right."""

    is_multi_label: ClassVar[bool] = True

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return [Stage("main", self.plan, needs=("baseline",))]

    def plan(self, context: Context) -> Plan:
        # Raising probabilities to a power and renormalising is scaling their logits.
        powers = 1 - context.split.gold_probability[..., None]
        targets = softmax(context.logits("baseline") * powers, axis=-1)
        return Plan(criterion=distillation_loss, loss_inputs={"targets": targets})


def distillation_loss(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, reduction="none")
