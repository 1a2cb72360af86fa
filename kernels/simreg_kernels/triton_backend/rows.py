"""From the input x to the packed operands c. `gradient.py` has the way back.

scale[i]   = 1 / |x[i]| for cosines (0 for a zero row), else one power of two for all rows
c[i]       = scale[i] x[i] − mean, where mean is that of the scaled live rows
sq_norm[i] = |c[i]|², as rounded to float16
effect[i]  = −(|c[i]|² + [row i is zero]) / 2 for cosines, sq_norm[i] / (n − 2) for unbiased CKA, else 0
"""

import triton
import triton.language as tl

from simreg_kernels.triton_backend import layout
from simreg_kernels.triton_backend.layout import (
    BATCH_COUNT,
    EFFECT,
    ROW_GAIN,
    SCALE,
    SHARED_SCALE,
    SQ_NORM,
    UNDO_PRODUCT_GAIN,
)
from simreg_kernels.triton_backend.products import store_split

# Each block of rows leaves its column sums, then the largest entry of each side, padded for alignment.
PEAK_COLUMNS = tl.constexpr(16)
_SMALLEST_NORMAL = tl.constexpr(2.0**-126)
_SMALL_SQUARES, _LARGE_SQUARES = tl.constexpr(2.0**-80), tl.constexpr(2.0**100)


@triton.jit(do_not_specialize=["rows"])
def order_rows(mask: tl.tensor, order: tl.tensor, rows: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Lists live rows from the front of `order` and masked ones from the back."""
    count = 0
    for start in range(0, rows, BLOCK):
        row = start + tl.arange(0, BLOCK)
        live = (tl.load(mask + row, row < rows, other=0) != 0).to(tl.int32)
        live_before = count + tl.cumsum(live, 0) - live
        slot = tl.where(live != 0, live_before, rows - 1 - (row - live_before))
        tl.store(order + 1 + slot, row, row < rows)
        count += tl.sum(live)
    tl.store(order, count)


@triton.jit
def _shrinking_scale(peak: tl.tensor) -> tl.tensor:
    """The power of two that brings `peak` into [0.5, 1), as far as float32 has one."""
    exponent = tl.minimum(peak.to(tl.int32, bitcast=True) & 0x7F800000, 0x7E000000)
    return (0x7E800000 - exponent).to(tl.float32, bitcast=True)


@triton.jit
def _fold_rows(
    starts: tl.tensor,
    live: tl.tensor,
    width: tl.tensor,
    scale: tl.tensor,
    PEAK: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """Each scaled row's largest entry, or its sum of squares. Threads meet only after the loop."""
    total = tl.zeros((live.shape[0], COLUMNS), tl.float32)
    for first in range(0, width, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        x = tl.load(starts[:, None] + column, live[:, None] & (column < width), other=0.0).to(tl.float32)
        x *= scale[:, None]
        total = tl.maximum(total, tl.abs(x)) if PEAK else total + x * x
    return tl.max(total, 1) if PEAK else tl.sum(total, 1)


@triton.jit
def _inverse_norms(starts: tl.tensor, live: tl.tensor, width: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """One over each row's length, or 0. Rows whose squares leave the range are read again, rescaled."""
    scale = tl.full(live.shape, 1.0, tl.float32)
    squares = _fold_rows(starts, live, width, scale, False, COLUMNS)
    is_zero = ~live
    if tl.max((live & ((squares < _SMALL_SQUARES) | (squares > _LARGE_SQUARES))).to(tl.int32)) != 0:
        peak = _fold_rows(starts, live, width, scale, True, COLUMNS)
        scale = _shrinking_scale(peak)
        squares = _fold_rows(starts, live, width, scale, False, COLUMNS)
        is_zero = (peak < _SMALLEST_NORMAL) & (squares == squares)
    return tl.where(is_zero, 0.0, tl.div_rn(scale, tl.sqrt_rn(tl.where(is_zero, 1.0, squares))))


@triton.jit
def _sum_side(
    starts: tl.tensor,
    live: tl.tensor,
    width: tl.tensor,
    padded: tl.tensor,
    scale_out: tl.tensor,
    sums_out: tl.tensor,
    peak_out: tl.tensor,
    UNIT_ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    if UNIT_ROWS:
        scale = _inverse_norms(starts, live, width, COLUMNS)
        tl.store(scale_out, scale)
    peaks = tl.zeros((COLUMNS,), tl.float32)
    for first in range(0, padded, COLUMNS):
        column = first + tl.arange(0, COLUMNS)
        inside = live[:, None] & (column < width)[None, :]
        x = tl.load(starts[:, None] + column[None, :], inside, other=0.0).to(tl.float32)
        if UNIT_ROWS:
            x *= scale[:, None]
        else:
            peaks = tl.maximum(peaks, tl.max(tl.abs(x), 0))
        tl.store(sums_out + column, tl.sum(x, 0))
    if not UNIT_ROWS:
        tl.store(peak_out, tl.max(peaks))


@triton.jit(do_not_specialize=["rows"])
def sum_rows(
    zs: tl.tuple,
    hs: tl.tuple,
    z_stride: tl.tensor,
    h_stride: tl.tensor,
    z_width: tl.tensor,
    h_width: tl.tensor,
    block_sums: tl.tensor,
    order: tl.tensor,
    stats: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    UNIT_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Per block of rows, layer and side: the rows' scales, and the column sums of the scaled rows."""
    block, layer, side = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    count = layout.live_count(order, rows)
    if block * ROWS >= count:
        return
    slot = block * ROWS + tl.arange(0, ROWS)
    live = slot < count
    row = layout.row_of(order, slot, live)
    scale = layout.vector_at(layout.layer_stats(stats, layer, slots, joint), side, SCALE, slots, joint) + slot
    sums = block_sums + (layer.to(tl.int64) * tl.num_programs(0) + block) * (joint + PEAK_COLUMNS)
    peak = sums + joint + side
    if side == 0:
        z = layout.pick(zs, layer) + row * z_stride
        _sum_side(z, live, z_width, z_padded, scale, sums, peak, UNIT_ROWS, COLUMNS)
    else:
        h = layout.pick(hs, layer) + row * h_stride
        _sum_side(h, live, h_width, joint - z_padded, scale, sums + z_padded, peak, UNIT_ROWS, COLUMNS)


@triton.jit(do_not_specialize=["rows"])
def find_means(
    block_sums: tl.tensor,
    order: tl.tensor,
    stats: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    UNIT_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCKS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Per block of columns and layer: adds up what `sum_rows` left, in a fixed order."""
    first, layer = tl.program_id(0) * COLUMNS, tl.program_id(1)
    side = (first >= z_padded).to(tl.int32)
    column = first + tl.arange(0, COLUMNS)
    count = layout.live_count(order, rows)
    total = tl.zeros((BLOCKS, COLUMNS), tl.float32)
    peaks = tl.zeros((BLOCKS,), tl.float32)
    for start in range(0, tl.cdiv(count, ROWS), BLOCKS):
        block = start + tl.arange(0, BLOCKS)
        live = block * ROWS < count
        sums = block_sums + (layer.to(tl.int64) * (slots // ROWS) + block) * (joint + PEAK_COLUMNS)
        total += tl.load(sums[:, None] + column[None, :], live[:, None], other=0.0)
        if not UNIT_ROWS:
            peaks = tl.maximum(peaks, tl.load(sums + joint + side, live, other=0.0))

    stats = layout.layer_stats(stats, layer, slots, joint)
    if first == side * z_padded:
        tl.store(layout.scalar_at(stats, side, BATCH_COUNT), count.to(tl.float32))
    mean = tl.sum(total, 0)
    if not UNIT_ROWS:
        scale = _shrinking_scale(tl.max(peaks))
        mean *= scale
        if first == side * z_padded:
            tl.store(layout.scalar_at(stats, side, SHARED_SCALE), scale)
    tl.store(layout.mean_at(stats) + column, tl.div_rn(mean, tl.maximum(count, 1).to(tl.float32)))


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
        scale = tl.load(layout.vector_at(stats, side, SCALE, slots, joint) + slot)
    else:
        scale = tl.load(layout.scalar_at(stats, side, SHARED_SCALE)) + tl.zeros(slot.shape, tl.float32)
    return scale


@triton.jit
def _pack_side(
    starts: tl.tensor,
    live: tl.tensor,
    width: tl.tensor,
    padded: tl.tensor,
    scale: tl.tensor,
    mean: tl.tensor,
    out: tl.tensor,
    to_low: tl.tensor,
    SPLIT: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the rows' squared lengths before and after rounding."""
    exact = tl.zeros(live.shape, tl.float32)
    rounded = tl.zeros(live.shape, tl.float32)
    for first in range(0, padded, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        x = tl.load(starts[:, None] + column, live[:, None] & (column < width), other=0.0).to(tl.float32)
        c = tl.where(live[:, None], x * scale[:, None] - tl.load(mean + column), 0.0) * ROW_GAIN
        exact += tl.sum(c * c, 1)
        rounded += tl.sum(store_split(out[:, None] + column, to_low, c, SPLIT), 1)
    return exact * UNDO_PRODUCT_GAIN, rounded * UNDO_PRODUCT_GAIN


@triton.jit(do_not_specialize=["rows", "store_terms"])
def pack_rows(
    zs: tl.tuple,
    hs: tl.tuple,
    z_stride: tl.tensor,
    h_stride: tl.tensor,
    z_width: tl.tensor,
    h_width: tl.tensor,
    packed: tl.tensor,
    start: tl.tensor,
    chunk: tl.tensor,
    order: tl.tensor,
    stats: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    store_terms: tl.tensor,
    UNIT_ROWS: tl.constexpr,
    DROP_DIAGONAL: tl.constexpr,
    SPLIT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Per block of the chunk's slots, layer and side. Slots past the live ones become zeros."""
    # What `sum_rows` read last is still in the cache.
    layer, side = tl.num_programs(1) - 1 - tl.program_id(1), 1 - tl.program_id(2)
    local = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    slot = start + local
    count = layout.live_count(order, rows)
    live = slot < count
    row = layout.row_of(order, slot, live)
    stats = layout.layer_stats(stats, layer, slots, joint)
    scale = row_scales(stats, side, slot, slots, joint, UNIT_ROWS)
    mean = layout.mean_at(stats) + side * z_padded
    to_low = chunk.to(tl.int64) * joint
    out = layout.layer_at(packed, layer, to_low, SPLIT) + local.to(tl.int64) * joint + side * z_padded
    if side == 0:
        z = layout.pick(zs, layer) + row * z_stride
        exact, sq_norm = _pack_side(z, live, z_width, z_padded, scale, mean, out, to_low, SPLIT, COLUMNS)
    else:
        h = layout.pick(hs, layer) + row * h_stride
        exact, sq_norm = _pack_side(
            h, live, h_width, joint - z_padded, scale, mean, out, to_low, SPLIT, COLUMNS
        )

    if store_terms != 0:
        tl.store(layout.vector_at(stats, side, SQ_NORM, slots, joint) + slot, sq_norm)
        effect = layout.vector_at(stats, side, EFFECT, slots, joint) + slot
        if UNIT_ROWS:
            # c[i]·mean up to a constant, in a form that is accurate near cosine 1.
            tl.store(effect, -0.5 * (exact + (scale == 0).to(tl.float32)), live)
        elif DROP_DIAGONAL:
            tl.store(
                effect,
                sq_norm / tl.maximum(tl.load(layout.scalar_at(stats, side, BATCH_COUNT)) - 2.0, 1.0),
            )
