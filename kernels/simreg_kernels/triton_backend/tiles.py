"""The RSM route: a tile of each centred RSM is formed in registers, used and dropped."""

import triton
import triton.language as tl

from simreg_kernels.triton_backend.layout import (
    BOUND,
    FACTOR_GAIN,
    OTHER,
    OWN,
    PULL,
    UNDO_PRODUCT_GAIN,
    layer_planes,
    layer_stats,
    live_count,
    lower_tile,
    scalar_at,
    vector_at,
)
from simreg_kernels.triton_backend.planes import product, store_planes
from simreg_kernels.triton_backend.totals import row_totals


@triton.jit
def _centred_tile(
    staged: tl.tensor,
    stats: tl.tensor,
    side: tl.constexpr,
    top: tl.tensor,
    left: tl.tensor,
    count: tl.tensor,
    slots: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    DROP_DIAGONAL: tl.constexpr,
    SPLIT: tl.constexpr,
    SIZE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    mean_pull, shift, _, _ = row_totals(stats, side, count, slots, joint, DROP_DIAGONAL, 512)
    across, along = tl.arange(0, SIZE), tl.arange(0, DEPTH)
    plane = slots.to(tl.int64) * joint
    staged = layer_planes(staged, tl.program_id(1), plane, SPLIT) + side * z_padded
    steps = tl.where(top < count, (joint - z_padded if side else z_padded) // DEPTH, 0)
    a, a_offsets = staged + top.to(tl.int64) * joint, across[:, None] * joint + along[None, :]
    b, b_offsets = staged + left.to(tl.int64) * joint, across[None, :] * joint + along[:, None]
    gram = product(a, a_offsets, DEPTH, plane, b, b_offsets, DEPTH, plane, steps, SPLIT)

    row, column = (top + across)[:, None], (left + across)[None, :]
    pull = vector_at(stats, side, PULL, slots, joint)
    offsets = (tl.load(pull + row) - mean_pull + shift) + (tl.load(pull + column) - mean_pull + shift)
    counted = (row < count) & (column < count)
    if DROP_DIAGONAL:
        counted &= row != column
    return tl.where(counted, gram * UNDO_PRODUCT_GAIN + offsets, 0.0)


@triton.jit(do_not_specialize=["rows", "side"])
def rsm_tiles(
    staged: tl.tensor,
    out: tl.tensor,
    side: tl.tensor,
    order: tl.tensor,
    stats: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    BACKWARD: tl.constexpr,
    DROP_DIAGONAL: tl.constexpr,
    SPLIT: tl.constexpr,
    SIZE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Per tile of the lower triangle, and layer.

    Forward, `out` gets the tile's share of the three inner products. Backward, it gets the tile of the
    value's derivative by the RSM of `side`, and its mirror image.
    """
    tile_row, tile_column = lower_tile(tl.program_id(0))
    top, left, layer = tile_row * SIZE, tile_column * SIZE, tl.program_id(1)
    count = live_count(order, rows)
    stats = layer_stats(stats, layer, slots, joint)
    z = _centred_tile(
        staged, stats, 0, top, left, count, slots, z_padded, joint, DROP_DIAGONAL, SPLIT, SIZE, DEPTH
    )
    h = _centred_tile(
        staged, stats, 1, top, left, count, slots, z_padded, joint, DROP_DIAGONAL, SPLIT, SIZE, DEPTH
    )

    if BACKWARD:
        gain = FACTOR_GAIN / tl.load(scalar_at(stats, side, BOUND))
        own, other = tl.load(scalar_at(stats, side, OWN)), tl.load(scalar_at(stats, side, OTHER))
        factor = (tl.where(side == 0, own, other) * z + tl.where(side == 0, other, own) * h) * gain
        plane = slots.to(tl.int64) * slots
        out = layer_planes(out, layer, plane, SPLIT)
        down, across = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
        store_planes(out + (top.to(tl.int64) * slots + left) + (down * slots + across), plane, factor, SPLIT)
        if top != left:
            store_planes(
                out + (left.to(tl.int64) * slots + top) + (across * slots + down), plane, factor, SPLIT
            )
    else:
        copies = tl.where(top == left, 1.0, 2.0)
        out += (layer.to(tl.int64) * tl.num_programs(0) + tl.program_id(0)) * 3
        tl.store(out, copies * tl.sum(z * z))
        tl.store(out + 1, copies * tl.sum(z * h))
        tl.store(out + 2, copies * tl.sum(h * h))
