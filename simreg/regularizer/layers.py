"""Which layers are compared when the user names none."""

LayerPair = tuple[int, int]

# Appendix A.1 of the paper, for 12 layers.
_PAPER_DEPTH = 12
_PAPER_LAYERS = {
    ("representations", "toward"): (10, 11, 12),
    ("representations", "away"): (0, 11, 12),
    ("gradients", "toward"): (0, 1, 7, 11, 12),
    ("gradients", "away"): (0, 1, 7, 11, 12),
}


def default_layers(target: str, direction: str, model_depth: int, guide_depth: int) -> list[LayerPair]:
    """The paper's layers at the same share of each network's depth, rounded down."""

    def scaled(layer: int, depth: int) -> int:
        return max(layer * depth // _PAPER_DEPTH, 1) if layer else 0

    layers = _PAPER_LAYERS[target, direction]
    return sorted({(scaled(layer, model_depth), scaled(layer, guide_depth)) for layer in layers})
