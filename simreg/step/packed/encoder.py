"""An encoder's passes over packed tokens. The layers run by hand, and the embeddings and head under autograd.

A state x is (rows, width), or dual: (2 · rows, width), with its tangent below it. A linear layer is then the
same product on twice the rows. The adjoint of a tensor x is called for_x.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from simreg.step.packed.batch import Extent, Tokens
from simreg.step.packed.families import Family, Layer, Part
from simreg.step.packed.weights import LayerWeights, Weights
from simreg_kernels.encoder import Added, Sight, Site

# A layer's dropout draws at the sites from this many times its number. The embeddings and the head follow.
SITES_PER_LAYER = 8
_RELATIVE_SITE = 4


class Encoder:
    def __init__(self, family: Family, dtype: torch.dtype, kernels: Any, is_trained: bool) -> None:
        """`kernels` is the module of the fused ones, or that of their twins."""
        self.family, self.dtype, self.kernels = family, dtype, kernels
        self.weights, self.depth = Weights(family, dtype, is_trained), len(family.layers)
        self.learns = [
            self.weights.learns([*each.modules, *(each.relative.modules if each.relative else ())])
            for each in family.layers
        ]
        self.learns_embeddings = self.weights.learns([*family.tables.values(), *family.below])
        # A backward pass for the weights ends at this layer.
        self.lowest = 0 if self.learns_embeddings else [*self.learns, True].index(True)

    def tape_bytes(self, rows: int, recomputes: bool) -> int:
        """About what a pass keeps for the backward one, with a layer's worth for the work in hand."""
        layer = self.family.layers[0]
        width = layer.mix.out_features
        whole = (8 + 2 * layer.normalizes_first) * width + layer.up.out_features
        kept = self.depth * width * (1 + layer.normalizes_first) + whole if recomputes else self.depth * whole
        return rows * (kept + whole) * self.dtype.itemsize


class Saved(NamedTuple):
    x: Tensor
    entry: Tensor
    qkv: Tensor
    seen: Tensor
    stats: Tensor
    mixed: Tensor
    middle: Tensor
    up: Tensor
    summed: Tensor | None


# For each layer that a backward pass will need: all that it saved, or its input alone.
Tape = list[Saved | Tensor]


class Pass:
    """An encoder on one batch. Without a `seed` there is no dropout."""

    def __init__(
        self, encoder: Encoder, tokens: Tokens, extent: Extent, seed: Tensor | None, recomputes: bool = False
    ) -> None:
        self.encoder, self.tokens, self._extent, self._seed = encoder, tokens, extent, seed
        self._family, self._weights, self.kernels = encoder.family, encoder.weights, encoder.kernels
        self.rows, self._recomputes = extent.rows, recomputes
        layers = self._family.layers
        self._angles = {each: each.angles(tokens.positions) for each in {x.rotary for x in layers} if each}
        self._bounds = {window: self._within(window) for window in {each.window for each in layers}}

    def embed(self) -> Tensor:
        tokens, family = self.tokens._asdict(), self._family
        if (padding := family.padding_token) is not None:
            counts, first = self.tokens.ids != padding, self.tokens.first
            so_far = counts.cumsum(0)
            tokens["positions"] = (
                so_far - (so_far - counts.long()).index_select(0, first)
            ) * counts + padding
        with torch.set_grad_enabled(self.encoder.learns_embeddings):
            first_table, *others = (
                self._weights.run(each, tokens[name]) for name, each in family.tables.items()
            )
            self._looked_up = sum(others, first_table)
            embedded = self._through(SITES_PER_LAYER * self.encoder.depth, family.below, self._looked_up)
            # A residual that is never normalized grows too large for half precision.
            self._embedded = (
                embedded if family.layers[0].normalizes_first else embedded.to(self.encoder.dtype)
            )
        return self._embedded.detach()

    def embed_back(self, adjoint: Tensor) -> None:
        looked_up, differentiate = self._looked_up, self._weights.differentiate
        tracked = [looked_up] if looked_up.requires_grad else []
        if found := differentiate([self._embedded], adjoint, tracked, self._family.below):
            with ExitStack() as stack:
                # Otherwise torch adds up a small table's rows with atomics, and a repeat gives other bits.
                if not torch.are_deterministic_algorithms_enabled():
                    torch._C._set_deterministic_algorithms(True)
                    stack.callback(torch._C._set_deterministic_algorithms, False)
                differentiate(tracked, found, [], self._family.tables.values())

    def logits(self, pooled: Tensor) -> Tensor:
        return self._through(SITES_PER_LAYER * (self.encoder.depth + 1), self._family.head, pooled)

    @torch.no_grad()
    def forward(
        self, x: Tensor, read: Collection[int], keeps_from: int, tangents: Mapping[int, Tensor] | None = None
    ) -> tuple[dict[int, Tensor], Tape]:
        """The states that are `read`, up to which it runs, and the tape. `tangents` add to their states'."""
        states: dict[int, Tensor] = {}
        tape: Tape = []
        for number in range(max(read) + 1):
            if tangents and number in tangents:
                x[self.rows :] += tangents[number]
            if number in read:
                states[number] = x
            if number < max(read):
                x, saved = self.layer(number, x)
                if number >= keeps_from:
                    tape.append(saved.x if self._recomputes else saved)
                del saved
        return states, tape

    @torch.no_grad()
    def backward(
        self, adjoint: Tensor, tape: Tape, read: Collection[int], learns: bool,
        added: Mapping[int, Tensor] | None = None,
    ) -> dict[int, Tensor]:  # fmt: skip
        """From the top until the tape is used up. Returns the adjoints that are `read`."""
        found = {}
        for number in range(self.encoder.depth, self.encoder.depth - len(tape) - 1, -1):
            if added and number in added:
                adjoint += added[number]
            if number in read:
                found[number] = adjoint
            if tape:
                below, saved = number - 1, tape.pop()
                saved = self.layer(below, saved)[1] if isinstance(saved, Tensor) else saved
                adjoint = self.layer_back(below, adjoint, saved, learns and self.encoder.learns[below])
                del saved
        return found

    def layer(self, number: int, x: Tensor) -> tuple[Tensor, Saved]:
        layer, own, (attention, mix, activation, down) = self._parts(number)
        kernels, dtype, rows = self.kernels, self.encoder.dtype, self.rows
        if layer.before:
            entry = kernels.normalize(None, x, own.before.value, layer.before.eps, dtype, _undropped(mix))[1]
        else:
            entry = x.to(dtype)
        qkv = entry.new_empty(len(x), len(own.qkv.value))
        torch.addmm(own.qkv_bias.value, entry[:rows], own.qkv.value.T, out=qkv[:rows])
        if len(x) > rows:
            torch.mm(entry[rows:], own.qkv.value.T, out=qkv[rows:])
        if layer.rotary:
            kernels.rotate(qkv, *self._angles[layer.rotary])
        seen, stats = kernels.attend(qkv, self._sight(layer), self._added(number, qkv)[0], attention)
        branch = seen @ own.mix.value.T
        mixed, middle = kernels.normalize(branch, x, own.between.value, layer.between.eps, dtype, mix)
        up = middle @ own.up.value.T
        branch = kernels.activate(up, own.up_bias.value, layer.is_gated, activation) @ own.down.value.T
        residual, eps = mixed if layer.normalizes_first else middle, layer.after and layer.after.eps
        summed, out = kernels.normalize(branch, residual, own.after.value, eps, dtype, down)
        return out, Saved(x, entry, qkv, seen, stats, mixed, middle, up, summed if layer.after else None)

    def layer_back(self, number: int, adjoint: Tensor, saved: Saved, learns: bool) -> Tensor:
        layer, own, (_, mix, activation, down) = self._parts(number)
        kernels, dtype, eps = self.kernels, self.encoder.dtype, layer.after and layer.after.eps
        carried, for_down, for_after = kernels.normalize_back(
            adjoint, None, saved.summed, own.after.value, eps, dtype, down, learns
        )
        for_up, for_up_bias, active = kernels.activate_back(
            for_down @ own.down.value, saved.up, own.up_bias.value, layer.is_gated, activation, learns
        )
        if layer.normalizes_first:
            for_middle = for_up @ own.up.value
        else:
            for_middle, carried = carried.addmm_(for_up, own.up.value), None
        for_x, for_mix, for_between = kernels.normalize_back(
            for_middle, carried, saved.mixed, own.between.value, layer.between.eps, dtype, mix, learns
        )
        for_qkv, for_qkv_bias = self._attention_back(number, for_mix @ own.mix.value, saved, learns)
        for_before = None
        if layer.before:
            for_entry, eps = for_qkv @ own.qkv.value, layer.before.eps
            for_x, _, for_before = kernels.normalize_back(
                for_entry, for_x, saved.x, own.before.value, eps, None, _undropped(mix), learns
            )
        elif for_x.dtype == dtype:
            for_x.addmm_(for_qkv, own.qkv.value)
        else:
            for_x += for_qkv @ own.qkv.value
        if learns:
            adjoints, inputs = (
                (for_qkv, for_mix, for_up, for_down),
                (saved.entry, saved.seen, saved.middle, active),
            )
            for product in zip(own.matrices, adjoints, inputs, strict=True):
                self._weights.add_product(*product)
            found = for_qkv_bias, for_up_bias, for_before, for_between, for_after
            self._weights.add(zip(own.vectors, found, strict=True))
        return for_x

    def _attention_back(
        self, number: int, adjoint: Tensor, saved: Saved, learns: bool
    ) -> tuple[Tensor, Tensor | None]:
        layer, _, (site, *_) = self._parts(number)
        with torch.enable_grad():
            added, queries_and_keys = self._added(number, saved.qkv)
        for_qkv, for_bias, for_added = self.kernels.attend_back(
            adjoint, saved.qkv, saved.seen, saved.stats, self._sight(layer), added, site, learns
        )
        tracked = [
            (x, for_x) for x, for_x in zip(added, for_added, strict=True) if x is not None and x.requires_grad
        ]
        if layer.relative and tracked:
            outputs, adjoints = zip(*tracked, strict=True)
            modules = layer.relative.modules if learns else []
            found = self._weights.differentiate(outputs, adjoints, queries_and_keys, modules)
            for whole, part in zip(_by_head(for_qkv, layer), found, strict=True):
                if part is not None:
                    whole += part
        if layer.rotary:
            cos, sin = self._angles[layer.rotary]
            self.kernels.rotate(for_qkv, cos, -sin)
        if learns and (layer.rotary or layer.relative):
            for_bias = for_qkv[: self.rows].sum(0, dtype=self._weights.precise)
        return for_qkv, for_bias

    def _added(self, number: int, qkv: Tensor) -> tuple[Added, list[Tensor]]:
        """Also the leaves that it was made of. It is made again for the backward pass, and never kept."""
        layer = self._family.layers[number]
        if layer.relative is None:
            return Added(), []
        q, k = (each.detach().requires_grad_() for each in _by_head(qkv, layer))
        through = partial(self._through, SITES_PER_LAYER * number + _RELATIVE_SITE)
        return layer.relative.scores(through, q, k, self.rows, self._extent.span, layer.scale), [q, k]

    def _through(self, first_site: int, parts: Sequence[Part], x: Any) -> Tensor:
        for site, part in enumerate(parts, first_site):
            if not isinstance(part, nn.Dropout):
                x = self._weights.run(part, x) if isinstance(part, nn.Module) else part(x)
            elif (place := self._site(site, part)._replace(rows=len(x))).rate:
                x = x * self.kernels.dropout_mask(x.shape[1], place)
        return x

    def _parts(self, number: int) -> tuple[Layer, LayerWeights, list[Site]]:
        layer = self._family.layers[number]
        sites = [self._site(*each) for each in enumerate(layer.dropouts, SITES_PER_LAYER * number)]
        return layer, self._weights.layers[number], sites

    def _site(self, number: int, dropout: nn.Module | None) -> Site:
        if self._seed is None:
            # At a rate of 0 the seed is not read.
            return Site(self.rows, self.tokens.ids, number, 0.0)
        return Site(self.rows, self._seed, number, rate_of(dropout))

    def _within(self, window: int | None) -> tuple[Tensor, Tensor]:
        first, last = self.tokens.first, self.tokens.last
        if window is None:
            return first, last
        own = first + self.tokens.positions
        return torch.maximum(first, own - window), torch.minimum(last, own + (window + 1))

    def _sight(self, layer: Layer) -> Sight:
        return Sight(*self._bounds[layer.window], layer.heads, layer.scale, self._extent.is_wide)


def rate_of(dropout: nn.Module | None) -> float:
    return float(dropout.p) if isinstance(dropout, nn.Dropout) and dropout.training else 0.0


def _undropped(site: Site) -> Site:
    return site._replace(rate=0.0)


def _by_head(qkv: Tensor, layer: Layer) -> Sequence[Tensor]:
    """Views of the queries and of the keys, as (heads, rows, head size)."""
    by_kind = qkv.unflatten(1, (3, layer.heads, -1)).permute(1, 2, 0, 3)
    return by_kind[0], by_kind[1]
