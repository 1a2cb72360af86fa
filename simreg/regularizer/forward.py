"""One pass of a network over one chunk: its losses, and the representations or gradients to compare."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.regularizer.batch import Batch
from simreg.regularizer.hooks import LayerHooks
from simreg.regularizer.layers import Layer
from simreg.regularizer.rows import Rows, select_rows

# In float16 each example's backward pass starts from a logit gradient of about this size.
_HALF_GRADIENT_SIZE = 16.0


class Selection(NamedTuple):
    """Which rows are compared."""

    layer: Layer
    tokens: str


@dataclass(frozen=True)
class Autocast:
    """The caller's autocast state. Forward passes run under it, and everything else outside it."""

    device_type: str
    dtype: torch.dtype
    enabled: bool

    @classmethod
    def current(cls, device: torch.device) -> Self:
        kind = device.type if torch.amp.is_autocast_available(device.type) else "cpu"
        return cls(kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))

    def on(self) -> torch.autocast:
        # Cached casts would tie one chunk's graph to another's.
        return torch.autocast(self.device_type, self.dtype, self.enabled, cache_enabled=False)

    def off(self) -> torch.autocast:
        return torch.autocast(self.device_type, enabled=False)


class ChunkOutput(NamedTuple):
    """The logits and losses are empty when the pass stopped below them."""

    rows: list[Rows]
    logits: Tensor
    # The cross-entropy of each label, as (examples, labels per example).
    label_losses: Tensor


def run_chunk(
    hooks: LayerHooks,
    selections: Sequence[Selection],
    target: str,
    autocast: Autocast,
    chunk: Batch,
    create_graph: bool,
) -> ChunkOutput:
    network = hooks.network
    with autocast.on():
        output, states = hooks.run(chunk.inputs)
    logits = label_losses = torch.empty(0)
    if output is not None:
        logits = network.logits_of(output)
        label_losses = network.cross_entropies(logits, chunk.labels)
        if target == "gradients" and states:
            states = _gradients(label_losses, states, logits.dtype == torch.float16, create_graph)
    rows = [
        select_rows(states[layer], chunk.live, len(chunk), tokens, network.is_causal)
        for layer, tokens in selections
    ]
    return ChunkOutput(rows, logits, label_losses)


def _gradients(
    label_losses: Tensor, states: dict[Layer, Tensor], is_half: bool, create_graph: bool
) -> dict[Layer, Tensor]:
    """Gradients of the summed loss. Both measures ignore scale, so the mean's 1/n is left out."""
    losses = label_losses.sum(1)
    scales = torch.ones_like(losses)
    if is_half:
        # A confident example's gradient lies far below float16's range, yet CosCor gives it a full vote.
        error_probability = -torch.expm1(-label_losses.detach().amax(1))
        scales = _HALF_GRADIENT_SIZE / error_probability.clamp(min=torch.finfo(torch.float32).eps)
    found = torch.autograd.grad(
        losses, list(states.values()), scales, create_graph=create_graph, allow_unused=True
    )
    gradients = {}
    for layer, gradient in zip(states, found, strict=True):
        if gradient is None:
            raise InputError(f"The logits do not depend on layer {layer!r}'s output. Name another module.")
        gradients[layer] = gradient / scales.view(-1, *[1] * (gradient.ndim - 1)) if is_half else gradient
    return gradients
