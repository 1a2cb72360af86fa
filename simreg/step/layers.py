"""How layers are named, and what is compared, and how strongly, when the user does not say."""

import copy
from collections.abc import Sequence
from typing import Any

from simreg.errors import InputError

Layer = int | str
Layers = Sequence[Layer | Sequence[Layer]]

# Appendix A.1 of the paper, for 12 layers.
_PAPER_DEPTH = 12
_PAPER_LAYERS = {
    ("representations", "toward"): (10, 11, 12),
    ("gradients", "toward"): (0, 1, 7, 11, 12),
}
# On biased rows the bias model's layers spell out the label, so a strong push away from them forbids the
# task. These push gently, and at one layer.
_AWAY: dict[str, dict[str, Any]] = {
    "representations": {"weight": 2.0, "tokens": "mean", "layers": [-1]},
    "gradients": {"weight": 0.02, "tokens": "mean", "layers": [0]},
}


def default_settings(target: str | None, direction: str | None) -> dict[str, Any]:
    """Where `layers` is None, they are the paper's."""
    toward = {"weight": 10.0, "tokens": "all", "layers": None}
    return copy.deepcopy(_AWAY.get(str(target), toward) if direction == "away" else toward)


def default_layers(target: str, direction: str, model_depth: int, guide_depth: int) -> list[tuple[int, int]]:
    """Toward a guide, the paper's layers at the same fraction of each network's depth, rounded down."""
    if direction == "away":
        return [(each, each) for each in _AWAY[target]["layers"]]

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
