"""Confidence regularization (Utama et al., 2020): distil the baseline, flattened where the bias is right."""

from typing import TYPE_CHECKING

import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor

from simreg.methods.base import Evidence, Method
from simreg.settings import Train
from simreg.stages.stage import Stage
from simreg.training.plan import Plan

if TYPE_CHECKING:
    from simreg.stages.task import Task


class ConfidenceRegularization(Method):
    def declare(self, task: "Task", train: Train) -> list[Stage]:
        return [Stage("main", self.plan, needs=("baseline",))]

    def plan(self, evidence: Evidence) -> Plan:
        # Raising probabilities to a power and renormalising is scaling their logits.
        targets = softmax(
            evidence.logits("baseline") * (1 - evidence.split.gold_probability)[:, None], axis=1
        )
        return Plan(criterion=distillation_loss, loss_inputs={"targets": targets})


def distillation_loss(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, reduction="none")
