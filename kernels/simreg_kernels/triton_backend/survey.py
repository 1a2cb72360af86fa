"""The first look at the input: which rows are live, how to scale them, and their mean."""

import triton
import triton.language as tl

from simreg_kernels.triton_backend.layout import (
    BATCH_COUNT,
    SCALE,
    SHARED_SCALE,
    layer_stats,
    live_count,
    mean_at,
    pick,
    row_of,
    scalar_at,
    vector_at,
)

# Each block of rows leaves its column sums, then the largest entry of each side, padded for alignment.
PEAK_COLUMNS = tl.constexpr(16)
_SMALLEST_NORMAL = tl.constexpr(2.0**-126)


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
def _inverse_norms(
    starts: tl.tensor, live: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    """One over each row's length, or 0. Rescaling on the way keeps the squares in range."""
    peak = tl.zeros((ROWS,), tl.float32)
    scale = _shrinking_scale(peak)
    squares = tl.zeros((ROWS,), tl.float32)
    for first in range(0, width, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        x = tl.load(starts + column, live & (column < width), other=0.0).to(tl.float32)
        peak = tl.maximum(peak, tl.max(tl.abs(x), 1))
        smaller = _shrinking_scale(peak)
        x *= smaller[:, None]
        ratio = tl.div_rn(smaller, scale)
        squares = squares * ratio * ratio + tl.sum(x * x, 1)
        scale = smaller
    is_zero = (peak < _SMALLEST_NORMAL) & (squares == squares)
    return tl.where(is_zero, 0.0, tl.div_rn(scale, tl.sqrt_rn(tl.where(is_zero, 1.0, squares))))


@triton.jit
def _survey_side(
    starts: tl.tensor,
    live: tl.tensor,
    width: tl.tensor,
    padded: tl.tensor,
    scale_out: tl.tensor,
    sums_out: tl.tensor,
    peak_out: tl.tensor,
    UNIT_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    if UNIT_ROWS:
        scale = _inverse_norms(starts[:, None], live[:, None], width, ROWS, COLUMNS)
        tl.store(scale_out, scale)
    peaks = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, padded, COLUMNS):
        column = first + tl.arange(0, COLUMNS)
        inside = live[:, None] & (column < width)[None, :]
        x = tl.load(starts[:, None] + column[None, :], inside, other=0.0).to(tl.float32)
        if UNIT_ROWS:
            x *= scale[:, None]
        else:
            peaks = tl.maximum(peaks, tl.abs(x))
        tl.store(sums_out + column, tl.sum(x, 0))
    if not UNIT_ROWS:
        tl.store(peak_out, tl.max(peaks))


@triton.jit(do_not_specialize=["rows"])
def survey_rows(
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
    count = live_count(order, rows)
    if block * ROWS >= count:
        return
    slot = block * ROWS + tl.arange(0, ROWS)
    live = slot < count
    row = row_of(order, slot, live)
    scale = vector_at(layer_stats(stats, layer, slots, joint), side, SCALE, slots, joint) + slot
    sums = block_sums + (layer.to(tl.int64) * tl.num_programs(0) + block) * (joint + PEAK_COLUMNS)
    peak = sums + joint + side
    if side == 0:
        z = pick(zs, layer) + row * z_stride
        _survey_side(z, live, z_width, z_padded, scale, sums, peak, UNIT_ROWS, ROWS, COLUMNS)
    else:
        h = pick(hs, layer) + row * h_stride
        _survey_side(
            h, live, h_width, joint - z_padded, scale, sums + z_padded, peak, UNIT_ROWS, ROWS, COLUMNS
        )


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
    """Per block of columns and layer: adds up what `survey_rows` left, in a fixed order."""
    first, layer = tl.program_id(0) * COLUMNS, tl.program_id(1)
    side = (first >= z_padded).to(tl.int32)
    column = first + tl.arange(0, COLUMNS)
    count = live_count(order, rows)
    total = tl.zeros((BLOCKS, COLUMNS), tl.float32)
    peaks = tl.zeros((BLOCKS,), tl.float32)
    for start in range(0, tl.cdiv(count, ROWS), BLOCKS):
        block = start + tl.arange(0, BLOCKS)
        live = block * ROWS < count
        sums = block_sums + (layer.to(tl.int64) * (slots // ROWS) + block) * (joint + PEAK_COLUMNS)
        total += tl.load(sums[:, None] + column[None, :], live[:, None], other=0.0)
        if not UNIT_ROWS:
            peaks = tl.maximum(peaks, tl.load(sums + joint + side, live, other=0.0))

    stats = layer_stats(stats, layer, slots, joint)
    if first == side * z_padded:
        tl.store(scalar_at(stats, side, BATCH_COUNT), count.to(tl.float32))
    mean = tl.sum(total, 0)
    if not UNIT_ROWS:
        scale = _shrinking_scale(tl.max(peaks))
        mean *= scale
        if first == side * z_padded:
            tl.store(scalar_at(stats, side, SHARED_SCALE), scale)
    tl.store(mean_at(stats) + column, tl.div_rn(mean, tl.maximum(count, 1).to(tl.float32)))
