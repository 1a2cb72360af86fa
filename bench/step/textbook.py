"""The step as the paper gives it: one padded batch, dense similarity matrices, plain double backward."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.step.workload import Batch

WEIGHT = 10.0


def textbook_loss(
    model: nn.Module, guide: nn.Module, batch: Batch, layers: Sequence[int], target: str
) -> Tensor:
    gradients = target == "gradients"
    # The guide goes first, so that its graph is freed before the model's is built.
    with torch.set_grad_enabled(gradients):
        guide_rows = _loss_and_rows(guide, batch, layers, gradients, create_graph=False)[1]
    with sdpa_kernel(SDPBackend.MATH) if gradients else nullcontext():
        loss, rows = _loss_and_rows(model, batch, layers, gradients, create_graph=True)
    with torch.autocast(loss.device.type, enabled=False):
        return loss - WEIGHT * sum(_coscor(z, h) for z, h in zip(rows, guide_rows, strict=True))


def _loss_and_rows(
    network: nn.Module, batch: Batch, layers: Sequence[int], gradients: bool, create_graph: bool
) -> tuple[Tensor, list[Tensor]]:
    output = network(**batch, output_hidden_states=True)
    states = [output.hidden_states[layer] for layer in layers]
    if gradients:
        states = list(torch.autograd.grad(output.loss, states, create_graph=create_graph))
    return output.loss, [state[batch["attention_mask"].bool()] for state in states]


def _coscor(z: Tensor, h: Tensor) -> Tensor:
    a, b = _centred_cosines(z), _centred_cosines(h)
    return (a @ b).abs() / ((a @ a) * (b @ b)).sqrt()


def _centred_cosines(rows: Tensor) -> Tensor:
    """The off-diagonal cosines less their mean, with zeros in the diagonal's places."""
    rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
    unit = F.normalize(rows, eps=1e-30) * rows.detach().any(1, keepdim=True)
    cosines = (unit @ unit.T).fill_diagonal_(0)
    mean = cosines.sum() / (len(rows) * (len(rows) - 1))
    return (cosines - mean).fill_diagonal_(0).flatten()
