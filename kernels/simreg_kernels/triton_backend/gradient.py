"""The backward of both routes: one matrix product, then a pass that finishes each row."""

import triton
import triton.language as tl

from simreg_kernels.triton_backend.layout import (
    BATCH_COUNT,
    BOUND,
    FACTOR_GAIN,
    LEVEL,
    MEAN_PULL,
    OTHER,
    OWN,
    PULL,
    RADIUS,
    ROW_GAIN,
    SHIFT,
    TILE,
    bias_at,
    layer_planes,
    layer_stats,
    live_count,
    mean_at,
    pick,
    row_of,
    scalar_at,
    vector_at,
)
from simreg_kernels.triton_backend.planes import load_planes, product
from simreg_kernels.triton_backend.stage import row_scales


@triton.jit(do_not_specialize=["rows"])
def apply_factor(
    staged: tl.tensor,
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
    count = live_count(order, rows)
    if start + top >= count:
        return
    staged_plane = chunk.to(tl.int64) * joint
    staged = layer_planes(staged, layer, staged_plane, SPLIT)
    if ON_TILES:
        a_plane, a_stride, b_plane, b_stride = chunk.to(tl.int64) * chunk, chunk, staged_plane, joint
        a, b = layer_planes(factor, layer, a_plane, SPLIT), staged + first_column
        steps = tl.cdiv(count, DEPTH)
    else:
        a_plane, a_stride, b_plane, b_stride = staged_plane, joint, joint.to(tl.int64) * padded, padded
        a, b = staged, layer_planes(factor, layer, b_plane, SPLIT)
        steps = joint // DEPTH
    across, along = tl.arange(0, TILE), tl.arange(0, DEPTH)
    a, a_offsets = a + top.to(tl.int64) * a_stride, across[:, None] * a_stride + along[None, :]
    b, b_offsets = b + left, along[:, None] * b_stride + across[None, :]
    total = product(a, a_offsets, DEPTH, a_plane, b, b_offsets, DEPTH * b_stride, b_plane, steps, SPLIT)
    raw += (layer.to(tl.int64) * chunk + top) * padded + left
    tl.store(raw + (across[:, None] * padded + across[None, :]), total)


@triton.jit
def _self_weight(
    stats: tl.tensor,
    side: tl.tensor,
    slot: tl.tensor,
    slots: tl.tensor,
    joint: tl.tensor,
    ON_TILES: tl.constexpr,
    UNIT_ROWS: tl.constexpr,
    DROP_DIAGONAL: tl.constexpr,
) -> tl.tensor:
    """How much of its own centred row the product leaves in a row's gradient, through one side's RSM."""
    pull = tl.load(vector_at(stats, side, PULL, slots, joint) + slot) - tl.load(
        scalar_at(stats, side, MEAN_PULL)
    )
    shift = tl.load(scalar_at(stats, side, SHIFT))
    weight = tl.load(scalar_at(stats, side, BATCH_COUNT)) * (pull + 2.0 * shift)
    if ON_TILES and not UNIT_ROWS:
        weight = tl.zeros(slot.shape, tl.float32)
    elif ON_TILES and DROP_DIAGONAL:
        # The tiles have dropped the diagonal already.
        weight -= tl.load(vector_at(stats, side, RADIUS, slots, joint) + slot) + 2.0 * (pull + shift)
    return weight


@triton.jit(do_not_specialize=["upstream_stride", "side", "rows"])
def finish_gradient(
    grads: tl.tuple,
    width: tl.tensor,
    upstream: tl.tensor,
    upstream_stride: tl.tensor,
    staged: tl.tensor,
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
) -> None:
    """Per block of the chunk's slots, and layer: undoes the scaling, and writes each row to its place."""
    layer = tl.program_id(1)
    local = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    slot = start + local
    count = live_count(order, rows)
    live = slot < count
    stats = layer_stats(stats, layer, slots, joint)
    own = _self_weight(stats, side, slot, slots, joint, ON_TILES, UNIT_ROWS, DROP_DIAGONAL)
    other = _self_weight(stats, 1 - side, slot, slots, joint, ON_TILES, UNIT_ROWS, DROP_DIAGONAL)
    weight = tl.load(scalar_at(stats, side, OWN)) * (own + tl.load(scalar_at(stats, side, LEVEL)))
    weight += tl.load(scalar_at(stats, side, OTHER)) * other
    undo_gain = tl.load(scalar_at(stats, side, BOUND)) / (FACTOR_GAIN * ROW_GAIN)

    plane = chunk.to(tl.int64) * joint
    staged = layer_planes(staged, layer, plane, SPLIT) + local.to(tl.int64) * joint + side * z_padded
    raw += (layer.to(tl.int64) * chunk + local) * padded
    mean, bias = mean_at(stats) + side * z_padded, bias_at(stats, joint) + side * z_padded

    # Normalising removes the part of the gradient that lies along the row, so a first pass measures it.
    along = tl.zeros((ROWS, 1), tl.float32)
    if UNIT_ROWS:
        for first in range(0, width, COLUMNS):
            column = first + tl.arange(0, COLUMNS)[None, :]
            centred = load_planes(staged + column, plane, SPLIT) / ROW_GAIN
            grad = (
                tl.load(raw + column, live, other=0.0) * undo_gain + tl.load(bias + column) - weight * centred
            )
            along += tl.sum(grad * (centred + tl.load(mean + column)), 1, keep_dims=True)

    twice_upstream = 2.0 * tl.load(upstream + layer * upstream_stride)
    scale = row_scales(stats, side, slot, slots, joint, UNIT_ROWS)
    out = pick(grads, layer) + row_of(order, slot, slot < rows) * width
    for first in range(0, width, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        centred = load_planes(staged + column, plane, SPLIT) / ROW_GAIN
        grad = tl.load(raw + column, live, other=0.0) * undo_gain + tl.load(bias + column) - weight * centred
        if UNIT_ROWS:
            grad -= along * (centred + tl.load(mean + column))
        grad = tl.where(live, grad * twice_upstream * scale, 0.0)
        tl.store(out + column, grad.to(out.dtype.element_ty), (slot < rows) & (column < width))
