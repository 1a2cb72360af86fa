"""One pass of a network over one chunk: its losses, and the representations or gradients to compare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from simreg.errors import InputError
from simreg.step.batch import Batch
from simreg.step.hooks import LayerHooks
from simreg.step.layers import Layer
from simreg.step.network import Network
from simreg.step.rows import Rows, select_rows

# In float16 each example's backward pass starts from a logit gradient of about this size.
_HALF_GRADIENT_SIZE = 16.0
# The autograd nodes that only move numbers.
_REARRANGEMENTS = ("Slice", "Permute", "Transpose", "Clone", "View", "UnsafeView", "Reshape", "Alias")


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
    # The cross-entropy of each label, as (examples, labels per example). The criterion's loss stands in
    # where the labels are not classes.
    label_losses: Tensor
    # The model's own, if it was given the labels.
    own_loss: Tensor | None


def run_chunk(
    hooks: LayerHooks,
    selections: Sequence[Selection],
    target: str,
    autocast: Autocast,
    cls_is_last: bool,
    chunk: Batch,
    create_graph: bool,
) -> ChunkOutput:
    network = hooks.network
    with autocast.on():
        output, states = hooks.run(chunk.inputs)
    logits = label_losses = torch.empty(0)
    if output is not None:
        logits = network.logits_of(output)
        label_losses = label_losses_of(network, chunk, logits)
        if target == "gradients" and states:
            is_half = has_cross_entropy(chunk, logits) and logits.dtype == torch.float16
            states = _gradients(label_losses, states, is_half, create_graph)
    rows = [rows_of(network, states, selection, chunk, cls_is_last) for selection in selections]
    return ChunkOutput(
        rows, logits, label_losses, network.loss_of(output) if "labels" in chunk.inputs else None
    )


def rows_of(
    network: Network, states: dict[Layer, Tensor], selection: Selection, chunk: Batch, cls_is_last: bool
) -> Rows:
    state = network.without_added_tokens(states[selection.layer], chunk.width)
    if len(state) != len(chunk) or (
        state.ndim == 3 and chunk.live is not None and state.shape[1] != chunk.width
    ):
        raise InputError(
            f"Layer {selection.layer!r} of the {network.role} has shape {tuple(state.shape)} on {len(chunk)} "
            f"examples of {chunk.width} tokens. Choose layers with a row for each token or each example, "
            "or set batch_first=True on the module."
        )
    return select_rows(state, chunk.live, len(chunk), selection.tokens, cls_is_last, chunk.text_starts)


def label_losses_of(network: Network, chunk: Batch, logits: Tensor) -> Tensor:
    if has_cross_entropy(chunk, logits):
        return network.cross_entropies(logits, chunk.labels)
    return criterion_losses(chunk, logits)[:, None]


def task_losses_of(chunk: Batch, logits: Tensor, label_losses: Tensor) -> Tensor:
    """One for each example, before its weight."""
    if chunk.criterion is not None and has_cross_entropy(chunk, logits):
        return criterion_losses(chunk, logits)
    return label_losses.sum(1)


def has_cross_entropy(chunk: Batch, logits: Tensor) -> bool:
    is_class = chunk.labels.ndim == 1 and not chunk.labels.is_floating_point()
    return chunk.criterion is None or (is_class and logits.ndim == 2 and logits.shape[1] > 1)


def criterion_losses(chunk: Batch, logits: Tensor) -> Tensor:
    assert chunk.criterion is not None
    if logits.ndim == 3 and chunk.labels.ndim == 2 and logits.shape[1] == chunk.width:
        raise InputError("A criterion needs one target per example, not token-level labels.")
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    losses = chunk.criterion(logits, chunk.labels, **chunk.loss_inputs)
    if losses.shape != (len(chunk),):
        raise InputError(
            f"The criterion must return one loss per example, as reduction='none' does, and returned shape "
            f"{tuple(losses.shape)} for {len(chunk)} examples."
        )
    return losses


def nodes_before(value: Tensor, boundary: Any = None) -> set[Any]:
    """The autograd nodes that `value` depends on, short of `boundary`."""
    nodes, pending = set(), [value.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node is not boundary and node not in nodes:
            nodes.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return nodes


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
    for layer, state in states.items():
        if not state.requires_grad:
            raise InputError(
                f"Layer {layer!r} lies outside the autograd graph, so it has no gradient to compare. "
                "Choose another layer."
            )
    used = cache(partial(nodes_before, losses))
    sources: list[Any] = [_source(state, used) for state in states.values()]
    found = torch.autograd.grad(losses, sources, scales, create_graph=create_graph, allow_unused=True)
    gradients = {}
    for (layer, state), source, gradient in zip(states.items(), sources, found, strict=True):
        if gradient is None:
            raise InputError(f"The logits do not depend on layer {layer!r}'s output. Choose another layer.")
        if source is not state:
            gradient = _rearranged(gradient, source, state, create_graph)
        gradients[layer] = gradient / scales.view(-1, *[1] * (gradient.ndim - 1)) if is_half else gradient
    return gradients


def _source(state: Tensor, used: Callable[[], set[Any]]) -> Tensor | GradientEdge:
    """What the network goes on with. XLNet and Longformer report a transposed or cut copy of it."""
    source: Tensor | GradientEdge = state
    node: Any = state.grad_fn
    while node is not None and node.name().startswith(_REARRANGEMENTS) and node not in used():
        source = GradientEdge(*node.next_functions[0])
        node = source.node
    return source


def _rearranged(gradient: Tensor, source: Any, state: Tensor, create_graph: bool) -> Tensor:
    """Applies the linear map from `source` to `state`, which is the transpose of its own backward."""
    cotangent = torch.zeros_like(state, requires_grad=True)
    transposed = torch.autograd.grad(state, [source], cotangent, create_graph=True)
    return torch.autograd.grad(transposed, cotangent, gradient, create_graph=create_graph)[0]
