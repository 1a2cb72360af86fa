"""One guide's share of the loss: which rows are paired, and how their similarity is weighed."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from simreg.errors import InputError, suggest
from simreg.loss import cka, coscor
from simreg.regularizer.device import send
from simreg.regularizer.guide import Guide, GuideReader
from simreg.regularizer.layers import default_layers
from simreg.regularizer.network import Layer, Network
from simreg.regularizer.observe import Probe
from simreg.regularizer.ranks import Ranks
from simreg.regularizer.rows import Rows

_SIGNS = {"toward": -1.0, "away": 1.0}
_UNPAIRED = -1


@dataclass(frozen=True)
class Term:
    probes: list[Probe]
    guide: GuideReader
    signed_weight: float
    measure: str
    backend: str

    def similarities(self, model_rows: Sequence[Rows], guide_rows: Sequence[Rows], ranks: Ranks) -> Tensor:
        """One value per pair of layers. Pairs with equally many rows share one fused call."""
        pairs = list(zip(model_rows, guide_rows, strict=True))
        # Every rank must line up and group the pairs alike, so each decides from the counts of all.
        own_counts = [len(z.values) if z.counts == h.counts else _UNPAIRED for z, h in pairs]
        by_pair = zip(*ranks.gather(own_counts, model_rows[0].values.device), strict=True)
        groups: dict[tuple[int, ...], list[tuple[int, Tensor, Tensor]]] = defaultdict(list)
        for position, ((z, h), counts) in enumerate(zip(pairs, by_pair, strict=True)):
            if _UNPAIRED in counts:
                _warn_of_means("A pair of layers has different numbers of rows per example")
                z, h, counts = z.example_means(), h.example_means(), ()
            groups[counts].append((position, z.values, send(h.values, z.values.device)))
        measure = coscor if self.measure == "coscor" else cka
        values: dict[int, Tensor] = {}
        for group in groups.values():
            positions, zs, hs = zip(*group, strict=True)
            found = measure(list(zs), list(hs), backend=self.backend, process_group=ranks.group)
            values.update(zip(positions, found, strict=True))
        return torch.stack([values[position] for position in sorted(values)])


def build_term(model: Network, guide: Guide, target: str, backend: str, cache_bytes: int) -> Term:
    """Check a guide whose settings are all filled in, and pair its layers with the model's."""
    direction = one_of("direction", guide.direction, list(_SIGNS))
    measure = one_of("measure", guide.measure, ["coscor", "cka"])
    tokens = one_of("tokens", guide.tokens, ["all", "cls", "mean"])
    if guide.weight is None or not 0 <= guide.weight < math.inf:
        raise InputError(f"weight must be 0 or more, not {guide.weight}; `direction` sets the sign.")
    network = Network(guide.model, "guide")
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
    pairs = [_pair(entry) for entry in layers]
    guide_probes = [Probe(network.resolve(layer), tokens) for _, layer in pairs]
    return Term(
        probes=[Probe(model.resolve(layer), tokens) for layer, _ in pairs],
        guide=GuideReader(network, guide_probes, target, guide.inputs, cache_bytes),
        signed_weight=_SIGNS[direction] * guide.weight,
        measure=measure,
        backend=backend,
    )


def one_of(name: str, value: object, choices: list[str]) -> str:
    if value not in choices:
        raise InputError(f"Unknown {name} {value!r}. {suggest(str(value), choices)}")
    return str(value)


def _pair(entry: Layer | Sequence[Layer]) -> tuple[Layer, Layer]:
    if isinstance(entry, int | str):
        return entry, entry
    if not isinstance(entry, Sequence) or len(entry) != 2:
        raise InputError(f"A layer is a number, a module's name or a (model, guide) pair, not {entry!r}.")
    return entry[0], entry[1]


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
