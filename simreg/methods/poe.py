"""Product of experts (Clark et al., 2019): the model learns what the bias model leaves unexplained."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from simreg.methods.base import Evidence, Method
from simreg.training.plan import Plan

# A bias model that rules the gold label out would make the loss infinite.
_LEAST_PROBABILITY = 1e-12


class ProductOfExperts(Method):
    def plan(self, evidence: Evidence) -> Plan:
        log_bias = np.log(evidence.split.probabilities.clip(min=_LEAST_PROBABILITY))
        return Plan(criterion=product_loss, loss_inputs={"log_bias": log_bias})


def product_loss(logits: Tensor, labels: Tensor, log_bias: Tensor) -> Tensor:
    return F.cross_entropy(logits + log_bias, labels, reduction="none")
