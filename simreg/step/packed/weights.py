"""The weights as the kernels read them, and one buffer for their gradient. The model keeps its own."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from simreg.step.packed.families import Family, Layer


class Joined(NamedTuple):
    """Parameters that act as one tensor. A part that the model lacks is a constant."""

    parts: Sequence[Tensor]
    value: Tensor


class LayerWeights(NamedTuple):
    qkv: Joined
    mix: Joined
    up: Joined
    down: Joined
    qkv_bias: Joined
    up_bias: Joined
    # Each the bias of the branch that it closes, γ and β.
    before: Joined
    between: Joined
    after: Joined

    @property
    def matrices(self) -> Sequence[Joined]:
        return self[:4]

    @property
    def vectors(self) -> Sequence[Joined]:
        return self[4:]


class Gradient(NamedTuple):
    parameters: list[Tensor]
    # Views of `flat`, which the next step overwrites.
    parts: list[Tensor]
    flat: Tensor


class Weights:
    def __init__(self, family: Family, dtype: torch.dtype, is_trained: bool) -> None:
        self._dtype, self.precise = dtype, torch.promote_types(dtype, torch.float32)
        # For each dtype, the copies and their originals.
        self._copies: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = {}
        self.layers = [self._of_layer(each) for each in family.layers]
        relative = (module for each in family.layers if each.relative for module in each.relative.modules)
        modules = [*family.tables.values(), *family.below, *family.head, *relative]
        self._named = {each: dict(each.named_parameters()) for each in modules if isinstance(each, nn.Module)}
        outer = _parameters(modules)
        # Autograd sees only these. A parameter's own node may hold hooks, and a stream that is no graph's.
        self._leaves = {
            each: each.detach().requires_grad_(is_trained and each.requires_grad) for each in outer
        }
        self.refresh()

        matrices = [each for layer in self.layers for each in layer.matrices]
        direct = [
            each
            for each in matrices
            if is_trained and all(part.requires_grad and part not in self._leaves for part in each.parts)
        ]
        every = [part for layer in self.layers for each in layer for part in each.parts] + outer
        # Sizes that would leave the next one unaligned come last.
        ordered = [part for each in direct for part in each.parts] + sorted(
            every, key=lambda x: x.numel() % 4
        )
        trained = [each for each in dict.fromkeys(ordered) if is_trained and each.requires_grad]
        flat = matrices[0].value.new_zeros(sum(each.numel() for each in trained), dtype=self.precise)
        parts = flat.split([each.numel() for each in trained]) if trained else ()
        self.gradient = Gradient(trained, [*map(Tensor.view_as, parts, trained)], flat)
        self._slots = dict(zip(trained, self.gradient.parts, strict=True))
        # A product writes a matrix's gradient in place. All others are added up from zero.
        sizes = [each.value.numel() for each in direct]
        *places, self._summed = flat.split([*sizes, len(flat) - sum(sizes)])
        self._places = {each.value: x.view_as(each.value) for each, x in zip(direct, places, strict=True)}

    def refresh(self) -> None:
        for copies, originals in self._copies.values():
            torch._foreach_copy_(copies, originals)

    def clear_gradient(self) -> None:
        self._summed.zero_()

    def let_go(self) -> None:
        """For a model that never changes, whose own weights may then leave the device."""
        self._copies.clear()
        self._leaves = {key: x.to(self._dtype) if x.ndim > 1 else x for key, x in self._leaves.items()}

    def learns(self, modules: Iterable[Any]) -> bool:
        return any(each in self._slots for each in _parameters(modules))

    def run(self, module: nn.Module, x: Tensor | None) -> Tensor:
        """In float32 at least. An embedding gives its whole table for None."""
        leaves = {name: self._leaves[each] for name, each in self._named[module].items()}
        if not isinstance(module, nn.Embedding):
            leaves = {name: each.to(self.precise) for name, each in leaves.items()}
        return (leaves["weight"] if x is None else torch.func.functional_call(module, leaves, x)).to(
            self.precise
        )

    def differentiate(
        self, outputs: Sequence[Tensor], adjoints: Any, inputs: Sequence[Tensor], modules: Iterable[Any]
    ) -> Sequence[Any]:
        """Returns the adjoints of `inputs`, and adds to the gradient those of the modules' weights."""
        trained = [each for each in _parameters(modules) if each in self._slots]
        leaves = [*inputs, *(self._leaves[each] for each in trained)]
        found = torch.autograd.grad(outputs, leaves, adjoints, allow_unused=True) if leaves else ()
        self._add(zip(trained, found[len(inputs) :], strict=True))
        return found[: len(inputs)]

    def add(self, found: Iterable[tuple[Joined, Tensor | None]]) -> None:
        self._add(
            pair
            for joined, whole in found
            if whole is not None
            for pair in zip(joined.parts, whole.split([*map(len, joined.parts)]), strict=True)
        )

    def add_product(self, matrix: Joined, adjoint: Tensor, x: Tensor) -> None:
        """Once in a step for each matrix."""
        if any(each in self._slots for each in matrix.parts):
            place = self._places.get(matrix.value)
            if not x.is_cpu and x.dtype != self.precise:
                product = torch.mm(adjoint.T, x, out_dtype=self.precise, out=place)
            else:
                product = torch.mm(adjoint.T.to(self.precise), x.to(self.precise), out=place)
            self.add([(matrix, product)] if place is None else [])

    def _add(self, found: Iterable[tuple[Tensor, Tensor | None]]) -> None:
        if pairs := [(self._slots[key], x) for key, x in found if key in self._slots and x is not None]:
            torch._foreach_add_([slot for slot, _ in pairs], [x for _, x in pairs])

    def _of_layer(self, layer: Layer) -> LayerWeights:
        like, width = layer.mix.weight, layer.mix.out_features

        def vector(module: Any, name: str, size: int = width) -> Tensor:
            found = getattr(module, name, None)
            return like.new_full((size,), float(name == "weight")) if found is None else found

        def closing(branch: nn.Linear | None, norm: nn.LayerNorm | None) -> Joined:
            return self._joined(
                [vector(branch, "bias"), vector(norm, "weight"), vector(norm, "bias")], self.precise
            )

        linears = layer.qkv, [layer.mix], [layer.up], [layer.down]
        return LayerWeights._make(
            [
                *(self._joined([each.weight for each in group], self._dtype) for group in linears),
                self._joined([vector(each, "bias", each.out_features) for each in layer.qkv], self._dtype),
                self._joined([vector(layer.up, "bias", layer.up.out_features)], self.precise),
                *map(closing, (None, layer.mix, layer.down), (layer.before, layer.between, layer.after)),
            ]
        )

    def _joined(self, parts: Sequence[Tensor], dtype: torch.dtype) -> Joined:
        first, sizes = parts[0], [*map(len, parts)]
        if len(parts) == 1 and first.dtype == dtype and first.is_contiguous():
            return Joined(parts, first.detach())
        value = first.new_empty(sum(sizes), *first.shape[1:], dtype=dtype)
        copies, originals = self._copies.setdefault(dtype, ([], []))
        copies += value.split(sizes)
        originals += [each.detach() for each in parts]
        return Joined(parts, value)


def _parameters(modules: Iterable[Any]) -> list[Tensor]:
    return [*dict.fromkeys(x for each in modules if isinstance(each, nn.Module) for x in each.parameters())]
