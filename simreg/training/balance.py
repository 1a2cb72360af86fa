"""`weight: auto`: the weight that sets the term's gradient against the cross-entropy's."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from simreg.errors import InputError
from simreg.regularizer import Regularizer

BATCHES = 4


def balanced_weight(
    model: nn.Module, plain: Regularizer, unit: Regularizer, batches: Iterable[dict[str, Any]], ratio: float
) -> float:
    """`unit` has weight 1. Measured once, before training: on biased examples the cross-entropy's gradient
    soon vanishes, and a weight that followed it would vanish too."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def norm(regularizer: Regularizer, batch: dict[str, Any]) -> float:
        gradients = torch.autograd.grad(regularizer.loss(batch), parameters, allow_unused=True)
        return float(nn.utils.get_total_norm([gradient for gradient in gradients if gradient is not None]))

    task = term = 0.0
    for batch in batches:
        task += norm(plain, batch)
        term += norm(unit, batch | {"weights": torch.zeros(len(batch["labels"]))})
    if not term > 0:
        raise InputError(
            "method.weight: auto found no gradient of the similarity to balance. Choose other method.layers "
            "or method.tokens, or a larger train.batch_size."
        )
    return float(f"{ratio * task / term:.2g}")
