"""The backward of both routes: one matrix product, then a pass that finishes each row.

For z, and likewise for h, in the letters of `correlate.py`, with the factor and bias of either route:
    raw      = factor c_z on tiles, [c_z c_h] factor on moments
    w[i]     = alpha (row_sums_z[i] + kept_mean) + beta row_sums_h[i]
    y[i]     = raw[i] + bias − w[i] c[i]
    along[i] = y[i]·(c[i] + mean) for cosines, else 0
    grad[i]  = 2 upstream scale[i] (y[i] − along[i] (c[i] + mean))
w stands in for the mean, since mean = −c[i] once the part along row i is removed.
"""

import triton
import triton.language as tl

from simreg_kernels.triton_backend import layout
from simreg_kernels.triton_backend.layout import (
    ALPHA,
    BATCH_COUNT,
    BETA,
    BOUND,
    EFFECT,
    FACTOR_GAIN,
    KEPT_MEAN,
    MEAN_EFFECT,
    ROW_GAIN,
    SHIFT,
    SQ_NORM,
    TILE,
)
from simreg_kernels.triton_backend.products import load_split, product
from simreg_kernels.triton_backend.rows import row_scales


@triton.jit(do_not_specialize=["rows"])
def apply_factor(
    packed: tl.tensor,
    factor: tl.tensor,
    raw: tl.tensor,
    first_column: tl.tensor,
    padded: tl.tensor,
    start: tl.tensor,
    chunk: tl.tensor,
    order: tl.tensor,
    rows: tl.tensor,
    joint: tl.tensor,
    ON_TILES: tl.constexpr,
    SPLIT: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Per tile of `raw` (layers, chunk, padded), and layer: factor @ rows on tiles, else rows @ factor."""
    # Neighbouring programs share their rows, which keeps those in the cache.
    top, left = tl.program_id(0) // (padded // TILE) * TILE, tl.program_id(0) % (padded // TILE) * TILE
    layer = tl.program_id(1)
    count = layout.live_count(order, rows)
    if start + top >= count:
        return
    to_low = chunk.to(tl.int64) * joint
    packed = layout.layer_at(packed, layer, to_low, SPLIT)
    if ON_TILES:
        lhs_to_low, lhs_stride, rhs_to_low, rhs_stride = chunk.to(tl.int64) * chunk, chunk, to_low, joint
        lhs, rhs = layout.layer_at(factor, layer, lhs_to_low, SPLIT), packed + first_column
        steps = tl.cdiv(count, DEPTH)
    else:
        lhs_to_low, lhs_stride, rhs_to_low, rhs_stride = to_low, joint, joint.to(tl.int64) * padded, padded
        lhs, rhs = packed, layout.layer_at(factor, layer, rhs_to_low, SPLIT)
        steps = joint // DEPTH
    across, along = tl.arange(0, TILE), tl.arange(0, DEPTH)
    total = product(
        lhs=lhs + top.to(tl.int64) * lhs_stride, lhs_offsets=across[:, None] * lhs_stride + along[None, :],
        rhs=rhs + left, rhs_offsets=along[:, None] * rhs_stride + across[None, :], lhs_step=DEPTH,
        rhs_step=DEPTH * rhs_stride, lhs_to_low=lhs_to_low, rhs_to_low=rhs_to_low, steps=steps, SPLIT=SPLIT,
    )  # fmt: skip
    raw += (layer.to(tl.int64) * chunk + top) * padded + left
    tl.store(raw + (across[:, None] * padded + across[None, :]), total)


@triton.jit
def _row_sums(
    stats: tl.tensor,
    side: tl.tensor,
    slot: tl.tensor,
    slots: tl.tensor,
    joint: tl.tensor,
    ON_TILES: tl.constexpr,
    UNIT_ROWS: tl.constexpr,
    DROP_DIAGONAL: tl.constexpr,
) -> tl.tensor:
    """Σⱼ K[i, j] for one side, over the entries that the product includes. CKA's tiles sum to 0."""
    a = tl.load(layout.vector_at(stats, side, EFFECT, slots, joint) + slot)
    a -= tl.load(layout.scalar_at(stats, side, MEAN_EFFECT))
    shift = tl.load(layout.scalar_at(stats, side, SHIFT))
    sums = tl.load(layout.scalar_at(stats, side, BATCH_COUNT)) * (a + 2.0 * shift)
    if ON_TILES and not UNIT_ROWS:
        sums = tl.zeros(slot.shape, tl.float32)
    elif ON_TILES and DROP_DIAGONAL:
        # The tiles have dropped the diagonal already.
        sums -= tl.load(layout.vector_at(stats, side, SQ_NORM, slots, joint) + slot) + 2.0 * (a + shift)
    return sums


@triton.jit
def _y_and_unit(
    packed: tl.tensor,
    to_low: tl.tensor,
    raw: tl.tensor,
    mean: tl.tensor,
    bias: tl.tensor,
    column: tl.tensor,
    padded: tl.tensor,
    live: tl.tensor,
    undo_gain: tl.tensor,
    w: tl.tensor,
    SPLIT: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """A block of y, and of c + mean."""
    inside = tl.broadcast_to(column < padded, (live.shape[0], column.shape[1]))
    column = tl.broadcast_to(column, inside.shape)
    c = load_split(packed + column, to_low, SPLIT, inside) * (1.0 / ROW_GAIN)
    y = tl.load(raw + column, live & inside, other=0.0) * undo_gain - w * c
    return y + tl.load(bias + column, inside, other=0.0), c + tl.load(mean + column, inside, other=0.0)


@triton.jit(do_not_specialize=["upstream_stride", "side", "rows"])
def finish_gradient(
    grads: tl.tuple,
    width: tl.tensor,
    upstream: tl.tensor,
    upstream_stride: tl.tensor,
    packed: tl.tensor,
    raw: tl.tensor,
    side: tl.tensor,
    padded: tl.tensor,
    start: tl.tensor,
    chunk: tl.tensor,
    order: tl.tensor,
    stats: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    ON_TILES: tl.constexpr,
    UNIT_ROWS: tl.constexpr,
    DROP_DIAGONAL: tl.constexpr,
    SPLIT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """Per block of the chunk's slots, and layer: undoes the scaling, and writes each row to its place."""
    # What `apply_factor` wrote last is still in the cache.
    layer = tl.num_programs(1) - 1 - tl.program_id(1)
    local = (tl.num_programs(0) - 1 - tl.program_id(0)) * ROWS + tl.arange(0, ROWS)[:, None]
    slot = start + local
    count = layout.live_count(order, rows)
    live = slot < count
    stats = layout.layer_stats(stats, layer, slots, joint)
    own = _row_sums(stats, side, slot, slots, joint, ON_TILES, UNIT_ROWS, DROP_DIAGONAL)
    other = _row_sums(stats, 1 - side, slot, slots, joint, ON_TILES, UNIT_ROWS, DROP_DIAGONAL)
    own += tl.load(layout.scalar_at(stats, side, KEPT_MEAN))
    w = tl.load(layout.scalar_at(stats, side, ALPHA)) * own
    w += tl.load(layout.scalar_at(stats, side, BETA)) * other
    undo_gain = tl.load(layout.scalar_at(stats, side, BOUND)) / (FACTOR_GAIN * ROW_GAIN)

    to_low = chunk.to(tl.int64) * joint
    packed = layout.layer_at(packed, layer, to_low, SPLIT) + local.to(tl.int64) * joint + side * z_padded
    raw += (layer.to(tl.int64) * chunk + local) * padded
    mean, bias = layout.mean_at(stats) + side * z_padded, layout.bias_at(stats, joint) + side * z_padded

    # The first block of columns stays in registers, so rows no wider than that are read once.
    block = tl.arange(0, COLUMNS)[None, :]
    y, unit = _y_and_unit(packed, to_low, raw, mean, bias, block, padded, live, undo_gain, w, SPLIT)
    along = tl.zeros((ROWS, 1), tl.float32)
    if UNIT_ROWS:
        products = y * unit
        for first in range(COLUMNS, BLOCKS * COLUMNS, COLUMNS):
            column = first + block
            y_on, unit_on = _y_and_unit(
                packed, to_low, raw, mean, bias, column, padded, live, undo_gain, w, SPLIT
            )
            products += y_on * unit_on
        along = tl.sum(products, 1, keep_dims=True)

    twice_upstream = 2.0 * tl.load(upstream + layer * upstream_stride)
    scale = row_scales(stats, side, slot, slots, joint, UNIT_ROWS)
    out = layout.pick(grads, layer) + layout.row_of(order, slot, slot < rows) * width
    for first in range(0, BLOCKS * COLUMNS, COLUMNS):
        column = first + block
        if first > 0:
            y, unit = _y_and_unit(packed, to_low, raw, mean, bias, column, padded, live, undo_gain, w, SPLIT)
        grad = tl.where(live, (y - along * unit if UNIT_ROWS else y) * twice_upstream * scale, 0.0)
        tl.store(out + column, grad.to(out.dtype.element_ty), (slot < rows) & (column < width))
