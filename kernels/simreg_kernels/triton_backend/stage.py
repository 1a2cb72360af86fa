"""Turns a chunk of live rows into scaled, centred float16 operands, and notes each row's terms."""

import triton
import triton.language as tl

from simreg_kernels.triton_backend.layout import (
    BATCH_COUNT,
    PULL,
    RADIUS,
    ROW_GAIN,
    SCALE,
    SHARED_SCALE,
    UNDO_PRODUCT_GAIN,
    layer_planes,
    layer_stats,
    live_count,
    mean_at,
    pick,
    row_of,
    scalar_at,
    vector_at,
)
from simreg_kernels.triton_backend.planes import store_planes


@triton.jit
def row_scales(
    stats: tl.tensor,
    side: tl.tensor,
    slot: tl.tensor,
    slots: tl.tensor,
    joint: tl.tensor,
    UNIT_ROWS: tl.constexpr,
) -> tl.tensor:
    if UNIT_ROWS:
        scale = tl.load(vector_at(stats, side, SCALE, slots, joint) + slot)
    else:
        scale = tl.load(scalar_at(stats, side, SHARED_SCALE)) + tl.zeros(slot.shape, tl.float32)
    return scale


@triton.jit
def _stage_side(
    starts: tl.tensor,
    live: tl.tensor,
    width: tl.tensor,
    padded: tl.tensor,
    scale: tl.tensor,
    mean: tl.tensor,
    out: tl.tensor,
    plane: tl.tensor,
    SPLIT: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the rows' squared lengths before and after rounding."""
    exact = tl.zeros(live.shape, tl.float32)
    rounded = tl.zeros(live.shape, tl.float32)
    for first in range(0, padded, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        x = tl.load(starts[:, None] + column, live[:, None] & (column < width), other=0.0).to(tl.float32)
        centred = tl.where(live[:, None], x * scale[:, None] - tl.load(mean + column), 0.0) * ROW_GAIN
        exact += tl.sum(centred * centred, 1)
        rounded += tl.sum(store_planes(out[:, None] + column, plane, centred, SPLIT), 1)
    return exact * UNDO_PRODUCT_GAIN, rounded * UNDO_PRODUCT_GAIN


@triton.jit(do_not_specialize=["rows"])
def stage_rows(
    zs: tl.tuple,
    hs: tl.tuple,
    z_stride: tl.tensor,
    h_stride: tl.tensor,
    z_width: tl.tensor,
    h_width: tl.tensor,
    staged: tl.tensor,
    start: tl.tensor,
    chunk: tl.tensor,
    order: tl.tensor,
    stats: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    note_terms: tl.tensor,
    UNIT_ROWS: tl.constexpr,
    DROP_DIAGONAL: tl.constexpr,
    SPLIT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Per block of the chunk's slots, layer and side. Slots past the live ones become zeros."""
    layer, side = tl.program_id(1), tl.program_id(2)
    local = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    slot = start + local
    count = live_count(order, rows)
    live = slot < count
    row = row_of(order, slot, live)
    stats = layer_stats(stats, layer, slots, joint)
    scale = row_scales(stats, side, slot, slots, joint, UNIT_ROWS)
    mean = mean_at(stats) + side * z_padded
    plane = chunk.to(tl.int64) * joint
    out = layer_planes(staged, layer, plane, SPLIT) + local.to(tl.int64) * joint + side * z_padded
    if side == 0:
        z = pick(zs, layer) + row * z_stride
        exact, radius = _stage_side(z, live, z_width, z_padded, scale, mean, out, plane, SPLIT, COLUMNS)
    else:
        h = pick(hs, layer) + row * h_stride
        exact, radius = _stage_side(
            h, live, h_width, joint - z_padded, scale, mean, out, plane, SPLIT, COLUMNS
        )

    if note_terms:
        tl.store(vector_at(stats, side, RADIUS, slots, joint) + slot, radius)
        pull = vector_at(stats, side, PULL, slots, joint) + slot
        if UNIT_ROWS:
            # The centred row's dot product with the mean, in a form that is accurate near cosine 1.
            tl.store(pull, -0.5 * (exact + (scale == 0).to(tl.float32)), live)
        elif DROP_DIAGONAL:
            tl.store(pull, radius / tl.maximum(tl.load(scalar_at(stats, side, BATCH_COUNT)) - 2.0, 1.0))
