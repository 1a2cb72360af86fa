"""Sums over one side's row terms, which the tiles and the final reduction both need."""

import triton
import triton.language as tl

from simreg_kernels.triton_backend.layout import PULL, RADIUS, vector_at


@triton.jit
def row_totals(
    stats: tl.tensor,
    side: tl.constexpr,
    count: tl.tensor,
    slots: tl.tensor,
    joint: tl.tensor,
    DROP_DIAGONAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The mean pull, the shift, the sum of the radii and the sum of their squares."""
    pulls = tl.zeros((BLOCK,), tl.float32)
    radii = tl.zeros((BLOCK,), tl.float32)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, count, BLOCK):
        slot = start + tl.arange(0, BLOCK)
        pulls += tl.load(vector_at(stats, side, PULL, slots, joint) + slot, slot < count, other=0.0)
        radius = tl.load(vector_at(stats, side, RADIUS, slots, joint) + slot, slot < count, other=0.0)
        radii += radius
        squares += radius * radius
    n = tl.maximum(count, 2).to(tl.float32)
    spread = tl.sum(radii)
    shift = spread / (n * (n - 1)) * (0.5 if DROP_DIAGONAL else 0.0)
    return tl.sum(pulls) / n, shift, spread, tl.sum(squares)
