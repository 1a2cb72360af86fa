"""How layers are named, and which are compared when the user names none."""

from collections.abc import Sequence

from simreg.errors import InputError

Layer = int | str
Layers = Sequence[Layer | Sequence[Layer]]

# Appendix A.1 of the paper, for 12 layers.
_PAPER_DEPTH = 12
_PAPER_LAYERS = {
    ("representations", "toward"): (10, 11, 12),
    ("representations", "away"): (0, 11, 12),
    ("gradients", "toward"): (0, 1, 7, 11, 12),
    ("gradients", "away"): (0, 1, 7, 11, 12),
}


def default_layers(target: str, direction: str, model_depth: int, guide_depth: int) -> list[tuple[int, int]]:
    """The paper's layers at the same share of each network's depth, rounded down."""

    def scaled(layer: int, depth: int) -> int:
        return max(layer * depth // _PAPER_DEPTH, 1) if layer else 0

    layers = _PAPER_LAYERS[target, direction]
    return sorted({(scaled(layer, model_depth), scaled(layer, guide_depth)) for layer in layers})


def resolve_number(layer: int, depth: int, role: str) -> int:
    if not -depth - 1 <= layer <= depth:
        raise InputError(
            f"Layer {layer} is out of range: the {role} has layers 0 (the embeddings) to {depth}, "
            f"or {-depth - 1} to -1 counted from the top."
        )
    return layer % (depth + 1)


def as_pair(entry: Layer | Sequence[Layer]) -> tuple[Layer, Layer]:
    if isinstance(entry, int | str):
        return entry, entry
    if not isinstance(entry, Sequence) or len(entry) != 2:
        raise InputError(f"A layer is a number, a module's name or a (model, guide) pair, not {entry!r}.")
    return entry[0], entry[1]
