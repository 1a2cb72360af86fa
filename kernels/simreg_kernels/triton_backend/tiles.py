"""The RSM route: a tile of each K is formed in registers, used and dropped. Letters as in `correlate.py`.

Forward.   zz = Σ K_z², zh = Σ K_z K_h and hh = Σ K_h², as a partial sum for each tile
Backward.  factor = G = alpha K_z + beta K_h, from tiles formed again
"""

import triton
import triton.language as tl

from simreg_kernels.triton_backend import layout
from simreg_kernels.triton_backend.correlate import row_totals
from simreg_kernels.triton_backend.layout import ALPHA, BETA, BOUND, EFFECT, FACTOR_GAIN, UNDO_PRODUCT_GAIN
from simreg_kernels.triton_backend.products import product, store_split


@triton.jit
def _centred_tile(
    packed: tl.tensor,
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
    mean_effect, shift, _, _ = row_totals(stats, side, count, slots, joint, DROP_DIAGONAL, 512)
    across, along = tl.arange(0, SIZE), tl.arange(0, DEPTH)
    to_low = slots.to(tl.int64) * joint
    packed = layout.layer_at(packed, tl.program_id(1), to_low, SPLIT) + side * z_padded
    steps = tl.where(top < count, (joint - z_padded if side else z_padded) // DEPTH, 0)
    gram = product(
        lhs=packed + top.to(tl.int64) * joint, lhs_offsets=across[:, None] * joint + along[None, :],
        rhs=packed + left.to(tl.int64) * joint, rhs_offsets=across[None, :] * joint + along[:, None],
        lhs_step=DEPTH, rhs_step=DEPTH, lhs_to_low=to_low, rhs_to_low=to_low, steps=steps, SPLIT=SPLIT,
    )  # fmt: skip

    row, column = (top + across)[:, None], (left + across)[None, :]
    effect = layout.vector_at(stats, side, EFFECT, slots, joint)
    offsets = (tl.load(effect + row) - mean_effect + shift) + (tl.load(effect + column) - mean_effect + shift)
    counted = (row < count) & (column < count)
    if DROP_DIAGONAL:
        counted &= row != column
    return tl.where(counted, gram * UNDO_PRODUCT_GAIN + offsets, 0.0)


@triton.jit(do_not_specialize=["rows", "side"])
def rsm_tiles(
    packed: tl.tensor,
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
    """Per tile of the lower triangle, and layer. `out` gets the partial sums, or the factor of `side`."""
    tile_row, tile_column = layout.lower_tile(tl.program_id(0))
    top, left, layer = tile_row * SIZE, tile_column * SIZE, tl.program_id(1)
    count = layout.live_count(order, rows)
    stats = layout.layer_stats(stats, layer, slots, joint)
    K_z = _centred_tile(
        packed, stats, 0, top, left, count, slots, z_padded, joint, DROP_DIAGONAL, SPLIT, SIZE, DEPTH
    )
    K_h = _centred_tile(
        packed, stats, 1, top, left, count, slots, z_padded, joint, DROP_DIAGONAL, SPLIT, SIZE, DEPTH
    )

    if BACKWARD:
        gain = FACTOR_GAIN / tl.load(layout.scalar_at(stats, side, BOUND))
        alpha = tl.load(layout.scalar_at(stats, side, ALPHA))
        beta = tl.load(layout.scalar_at(stats, side, BETA))
        factor = (tl.where(side == 0, alpha, beta) * K_z + tl.where(side == 0, beta, alpha) * K_h) * gain
        to_low = slots.to(tl.int64) * slots
        out = layout.layer_at(out, layer, to_low, SPLIT)
        down, across = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
        store_split(out + (top.to(tl.int64) * slots + left) + (down * slots + across), to_low, factor, SPLIT)
        if top != left:
            store_split(
                out + (left.to(tl.int64) * slots + top) + (across * slots + down), to_low, factor, SPLIT
            )
    else:
        copies = tl.where(top == left, 1.0, 2.0)
        out += (layer.to(tl.int64) * tl.num_programs(0) + tl.program_id(0)) * 3
        tl.store(out, copies * tl.sum(K_z * K_z))
        tl.store(out + 1, copies * tl.sum(K_z * K_h))
        tl.store(out + 2, copies * tl.sum(K_h * K_h))
