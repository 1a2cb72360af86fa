"""Confidence regularization (Utama et al., 2020): distil the baseline, flattened where the bias is right."""

import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor

from simreg.methods.base import Evidence, Method
from simreg.training.plan import Plan


class ConfidenceRegularization(Method):
    def plan(self, evidence: Evidence) -> Plan:
        teacher_logits = evidence.baseline().logits(evidence.stages.task.data.train)
        # Raising probabilities to a power and renormalising is scaling their logits.
        targets = softmax(teacher_logits * (1 - evidence.split.gold_probability)[:, None], axis=1)
        return Plan(criterion=distillation_loss, loss_inputs={"targets": targets})


def distillation_loss(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, reduction="none")
