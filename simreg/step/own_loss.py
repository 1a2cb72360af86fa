"""Whether the loss that a model computes from its labels is other than the mean cross-entropy.

Class weights in `forward`, or a router's balancing loss, make it so. Neither a name nor a config says that,
so a few examples are tried, and the two losses are compared in value and in their gradient at the logits.
"""

from collections.abc import Mapping
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor

from simreg.step.batch import Batch, moved, picker
from simreg.step.device import kernels_for
from simreg.step.forward import Autocast
from simreg.step.network import Network
from simreg.step.trial import attempt, difference, undisturbed

_SAMPLE, _MOST_CLASSES = 3, 64


def targets_in(entries: Mapping[str, Any]) -> dict[str, Tensor]:
    """As the model's own forward takes them."""
    return {name: torch.as_tensor(entries[name]) for name in ("labels", "shift_labels") if name in entries}


def has_own_loss(network: Network, batch: Batch, entries: Mapping[str, Any]) -> bool:
    """It makes the same passes on every rank."""
    if "labels" not in network.keywords or any(map(torch.nn.parameter.is_lazy, network.module.parameters())):
        return False
    shortest, whole = batch.longest_first()[::-1][:_SAMPLE], batch.with_length(batch.width)
    differs, classes = _try(network, whole.take(shortest), picker(shortest, len(batch))(targets_in(entries)))
    if not classes and not network.is_sharded:
        # Its loss may need the whole batch.
        return _try(network, whole, targets_in(entries))[0]
    if batch.has_token_labels:
        return differs
    # The batch may lack the very class that has a weight.
    count = min(max(classes, _SAMPLE), _MOST_CLASSES)
    sample, labels = batch.take([*islice(cycle(shortest), count)]), torch.arange(count) % max(classes, 1)
    return _try(network, sample, {"labels": labels})[0] or differs


def _try(network: Network, sample: Batch, targets: dict[str, Tensor]) -> tuple[bool, int]:
    """Also the number of classes, or 0 for a model that fails on its labels or returns no loss."""
    device, has_graph = network.device, not network.is_sharded
    labels = sample.labels if sample.has_token_labels else targets["labels"].long()

    def compared() -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        output = network.module(**moved(sample.inputs | targets, device))
        own, logits = network.loss_of(output), network.logits_of(output)
        plain = network.cross_entropies(logits, labels.to(device)).sum() / (labels >= 0).sum()
        found = torch.autograd.grad(own, logits, allow_unused=True)[0] if logits.requires_grad else None
        gradients = [] if found is None else [(found, torch.autograd.grad(plain, logits)[0])]
        return logits, [(own, plain), *gradients]

    with (
        undisturbed(network),
        Autocast.current(device).off(),
        kernels_for(network.module, derivatives=0),
        torch.set_grad_enabled(has_graph),
    ):
        if isinstance(found := attempt(compared), Exception):
            return False, 0
    logits, pairs = found
    if not pairs[0][1].isfinite():
        return False, logits.shape[-1]
    # A confident model's loss and gradient are near zero, and their rounding errors are not.
    least_sizes = 1.0, float((labels >= 0).sum() * logits.numel()) ** -0.5
    errors = (
        difference(a.detach(), b.detach(), least) for (a, b), least in zip(pairs, least_sizes, strict=False)
    )
    return max(errors) > max(4 * torch.finfo(logits.dtype).eps, 1e-5), logits.shape[-1]
