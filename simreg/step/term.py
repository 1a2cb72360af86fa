"""One guide's share of the loss: which rows are paired, and how their similarity is weighed."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from simreg.errors import InputError, suggest
from simreg.step.forward import Selection, nodes_before
from simreg.step.guide import Guide, GuideReader, Measure
from simreg.step.layers import Layer, as_pair, default_layers
from simreg.step.loss import cka, coscor
from simreg.step.network import Network
from simreg.step.ranks import Ranks
from simreg.step.rows import Rows
from simreg_kernels.peers import gather_numbers, send

_SIGNS = {"toward": -1.0, "away": 1.0}
_MEASURES: dict[str, Any] = {"coscor": coscor, "cka": cka}
_UNPAIRED = -1


@dataclass(frozen=True)
class Term:
    layer_pairs: list[tuple[Layer, Layer]]
    selections: list[Selection]
    guide: GuideReader
    signed_weight: float
    measure: Any  # A name in `_MEASURES`, or a `Measure`.
    backend: str

    def similarities(
        self, model_rows: Sequence[Rows], guide_rows: Sequence[Rows], order: list[int], ranks: Ranks
    ) -> Tensor:
        """One value per pair of layers. Pairs with equally many rows share one fused call."""
        pairs = list(zip(model_rows, guide_rows, strict=True))
        if callable(self.measure):
            # Unlike the two measures of our own, it may depend on the order of the rows.
            unsorted = sorted(range(len(order)), key=order.__getitem__)
            pairs = [(z.take(unsorted), h.take(unsorted)) for z, h in pairs]
        # Every rank must line up and group the pairs alike, so each decides from the counts of all.
        own_counts = [len(z.values) if z.counts == h.counts else _UNPAIRED for z, h in pairs]
        by_pair = zip(*gather_numbers(own_counts, ranks.group, model_rows[0].values.device), strict=True)
        groups: dict[tuple[int, ...], list[tuple[int, Tensor, Tensor]]] = defaultdict(list)
        for position, ((z, h), counts) in enumerate(zip(pairs, by_pair, strict=True)):
            if _UNPAIRED in counts:
                _warn_of_means("A pair of layers has different numbers of rows per example")
                z, h, counts = z.example_means(), h.example_means(), ()
            groups[counts].append((position, z.values, send(h.values, z.values.device)))
        values: dict[int, Tensor] = {}
        for group in groups.values():
            positions, zs, hs = zip(*group, strict=True)
            if callable(self.measure):
                found = map(partial(_call, self.measure), map(ranks.all_rows, zs), map(ranks.all_rows, hs))
            else:
                found = _MEASURES[self.measure]([*zs], [*hs], backend=self.backend, process_group=ranks.group)
            values.update(zip(positions, found, strict=True))
        return torch.stack([values[position] for position in sorted(values)])


def build_term(model: Network, guide: Guide, target: str, backend: str, cache_bytes: int) -> Term:
    """Check a guide whose settings are all filled in, and pair its layers with the model's."""
    direction = one_of("direction", guide.direction, list(_SIGNS))
    if not callable(guide.measure):
        one_of("measure", guide.measure, list(_MEASURES))
    tokens = one_of("tokens", guide.tokens, ["all", "cls", "mean"])
    if guide.weight is None or not 0 <= guide.weight < math.inf:
        raise InputError(f"weight must be 0 or more, not {guide.weight}; `direction` sets the sign.")
    network = Network(guide.model, "guide")
    trained = {each for each in model.module.parameters() if each.requires_grad}
    if network.module is model.module or not trained.isdisjoint(network.module.parameters()):
        raise InputError(
            "The guide shares trained weights with the model, so it would move with it. PEFT changes its "
            "base in place. Load the guide anew, or make a copy.deepcopy before adding an adapter."
        )
    if guide.inputs is None:
        _check_same_tokens(model, network, guide)
    elif tokens == "all":
        _warn_of_means("The guide reads its own inputs")
        tokens = "mean"

    layers = guide.layers
    if layers is None:
        layers = default_layers(target, direction, model.depth, network.depth)
    if isinstance(layers, int | str) or not layers:
        raise InputError(f"layers must be a list with at least one layer, not {layers!r}.")
    pairs = [(model.resolve(own), network.resolve(other)) for own, other in map(as_pair, layers)]
    own, other = ([Selection(layer, tokens) for layer in side] for side in zip(*pairs, strict=True))
    reader = GuideReader(network, other, target, guide.inputs, cache_bytes)
    return Term(pairs, own, reader, _SIGNS[direction] * guide.weight, guide.measure, backend)


def one_of(name: str, value: object, choices: list[str]) -> str:
    if value not in choices:
        raise InputError(f"Unknown {name} {value!r}. {suggest(str(value), choices)}")
    return str(value)


def _call(measure: Measure, z: Tensor, h: Tensor) -> Tensor:
    value = measure(z, h)
    if not isinstance(value, Tensor) or value.ndim or not value.requires_grad:
        raise InputError("The measure must return a scalar tensor that is differentiable in its rows.")
    if any(hasattr(node, "variable") for node in nodes_before(value, get_gradient_edge(z).node)):
        raise InputError("The measure has trainable weights, which get no gradient. Freeze them.")
    return value


def _check_same_tokens(model: Network, network: Network, guide: Guide) -> None:
    sizes = model.vocabulary_size, network.vocabulary_size
    if None not in sizes and sizes[0] != sizes[1] and not guide.same_tokenizer:
        raise InputError(
            f"The model's vocabulary has {sizes[0]} tokens and the guide's {sizes[1]}, so the guide would "
            "misread the batch. Give it its own inputs with Guide(guide, inputs=KEY), "
            "or Guide(guide, same_tokenizer=True)."
        )


def _warn_of_means(reason: str) -> None:
    warnings.warn(
        f"{reason}, so tokens cannot be paired: comparing one mean row per example. "
        "Set tokens='mean' to confirm.",
        stacklevel=2,
    )
