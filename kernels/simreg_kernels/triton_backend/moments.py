"""The moment route, in time linear in the rows. Letters as in `correlate.py`.

Forward.   moments = [c_z c_h]ᵀ [c_z c_h], its lower triangle only        zh_squares = |c_zᵀ c_h|², and so on
Backward.  factor = [alpha c_zᵀc_z; beta c_hᵀc_z]        bias = (alpha a_z + beta a_h)ᵀ c_z, and so for h

`moments` is (layers, splits, tiles, TILE, TILE). Splitting the rows fills the GPU when tiles are few, and
adding the splits in a fixed order gives the same bits on every run.
"""

import triton
import triton.language as tl

from simreg_kernels.triton_backend import layout
from simreg_kernels.triton_backend.layout import (
    ALPHA,
    BETA,
    BOUND,
    EFFECT,
    FACTOR_GAIN,
    MEAN_EFFECT,
    ROW_GAIN,
    TILE,
    UNDO_PRODUCT_GAIN,
)
from simreg_kernels.triton_backend.products import load_split, product, store_split

MAX_BIAS_SPLITS = tl.constexpr(32)


@triton.jit
def _share_of_rows(live: tl.tensor, DEPTH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The first row and the number of blocks that this program takes of a chunk's `live` rows."""
    blocks = tl.cdiv(tl.maximum(live, 0), DEPTH)
    each = tl.cdiv(blocks, tl.num_programs(1))
    first = tl.minimum(tl.program_id(1) * each, blocks)
    return first * DEPTH, tl.minimum(each, blocks - first)


@triton.jit
def _tile_at(
    moments: tl.tensor,
    layer: tl.tensor,
    split: tl.tensor,
    tile: tl.tensor,
    splits: tl.tensor,
    joint: tl.tensor,
) -> tl.tensor:
    tiles = joint // TILE * (joint // TILE + 1) // 2
    return moments + ((layer.to(tl.int64) * splits + split) * tiles + tile) * (TILE * TILE)


@triton.jit
def _accumulate(out: tl.tensor, values: tl.tensor, start: tl.tensor) -> None:
    """The first chunk overwrites, so the buffers need no clearing."""
    if start == 0:
        tl.store(out, values)
    else:
        # One program owns each address, so the order is fixed. Unlike a load, this takes no registers.
        tl.atomic_add(out, values, sem="relaxed")


@triton.jit(do_not_specialize=["rows"])
def add_moments(
    packed: tl.tensor,
    moments: tl.tensor,
    start: tl.tensor,
    chunk: tl.tensor,
    order: tl.tensor,
    rows: tl.tensor,
    joint: tl.tensor,
    SPLIT: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Per tile, split and layer: adds a chunk's products."""
    tile, layer = tl.program_id(0), tl.program_id(2)
    first, steps = _share_of_rows(tl.minimum(layout.live_count(order, rows) - start, chunk), DEPTH)
    if (steps == 0) & (start > 0):
        return
    tile_row, tile_column = layout.lower_tile(tile)
    across, along = tl.arange(0, TILE), tl.arange(0, DEPTH)
    to_low, step = chunk.to(tl.int64) * joint, DEPTH * joint
    packed = layout.layer_at(packed, layer, to_low, SPLIT) + first.to(tl.int64) * joint
    total = product(
        lhs=packed + tile_row * TILE, lhs_offsets=across[:, None] + along[None, :] * joint,
        rhs=packed + tile_column * TILE, rhs_offsets=across[None, :] + along[:, None] * joint,
        lhs_step=step, rhs_step=step, lhs_to_low=to_low, rhs_to_low=to_low, steps=steps, SPLIT=SPLIT,
    ) * UNDO_PRODUCT_GAIN  # fmt: skip

    out = _tile_at(moments, layer, tl.program_id(1), tile, tl.num_programs(1), joint)
    _accumulate(out + (across[:, None] * TILE + across[None, :]), total, start)


@triton.jit(do_not_specialize=["rows"])
def add_bias_sums(
    packed: tl.tensor,
    bias_sums: tl.tensor,
    first_column: tl.tensor,
    start: tl.tensor,
    chunk: tl.tensor,
    order: tl.tensor,
    stats: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    joint: tl.tensor,
    SPLIT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Per column block, split and layer: effect_zᵀc, effect_hᵀc and Σc, in (layers, splits, 3, joint)."""
    layer = tl.program_id(2)
    column = first_column + tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    first, steps = _share_of_rows(tl.minimum(layout.live_count(order, rows) - start, chunk), ROWS)
    to_low = chunk.to(tl.int64) * joint
    packed = layout.layer_at(packed, layer, to_low, SPLIT) + column[None, :]
    stats = layout.layer_stats(stats, layer, slots, joint)
    by_z = tl.zeros((ROWS, COLUMNS), tl.float32)
    by_h = tl.zeros((ROWS, COLUMNS), tl.float32)
    plain = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in tl.range(steps, num_stages=STAGES):
        local = first + step * ROWS + tl.arange(0, ROWS)[:, None]
        c = load_split(packed + local.to(tl.int64) * joint, to_low, SPLIT, True)
        by_z += c * tl.load(layout.vector_at(stats, 0, EFFECT, slots, joint) + start + local)
        by_h += c * tl.load(layout.vector_at(stats, 1, EFFECT, slots, joint) + start + local)
        plain += c

    out = bias_sums + (layer.to(tl.int64) * tl.num_programs(1) + tl.program_id(1)) * 3 * joint + column
    _accumulate(out, tl.sum(by_z, 0), start)
    _accumulate(out + joint, tl.sum(by_h, 0), start)
    _accumulate(out + 2 * joint, tl.sum(plain, 0), start)


@triton.jit(do_not_specialize=["splits"])
def square_moments(
    moments: tl.tensor,
    partials: tl.tensor,
    splits: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    STRIPS: tl.constexpr,
) -> None:
    """Per strip of a tile, and layer: adds the splits into the first, and squares the result."""
    tile, layer = tl.program_id(0) // STRIPS, tl.program_id(1)
    size: tl.constexpr = TILE * TILE // STRIPS
    offsets = tl.program_id(0) % STRIPS * size + tl.arange(0, size)
    total = tl.zeros((size,), tl.float32)
    for split in range(splits):
        total += tl.load(_tile_at(moments, layer, split, tile, splits, joint) + offsets)
    if splits > 1:
        tl.store(_tile_at(moments, layer, 0, tile, splits, joint) + offsets, total)

    tile_row, tile_column = layout.lower_tile(tile)
    block = (tile_row * TILE >= z_padded).to(tl.int32) + (tile_column * TILE >= z_padded).to(tl.int32)
    # The blocks z·z and h·h are symmetric, and only one half of each was formed.
    partial = tl.sum(total * total) * tl.where((block != 1) & (tile_row != tile_column), 2.0, 1.0)
    which = tl.arange(0, 4)
    partials += (layer.to(tl.int64) * tl.num_programs(0) + tl.program_id(0)) * 3
    tl.store(partials + which, tl.where(which == block, partial, 0.0), which < 3)


@triton.jit(do_not_specialize=["splits", "bias_splits", "side"])
def moment_factor(
    moments: tl.tensor,
    bias_sums: tl.tensor,
    factor: tl.tensor,
    splits: tl.tensor,
    bias_splits: tl.tensor,
    side: tl.tensor,
    padded: tl.tensor,
    stats: tl.tensor,
    slots: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    SPLIT: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """Per block and layer: the (joint, padded) matrix and the bias that turn packed rows into a gradient."""
    top, layer = tl.program_id(0) * SIZE, tl.program_id(2)
    left = side * z_padded + tl.program_id(1) * SIZE
    down, across = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    stats = layout.layer_stats(stats, layer, slots, joint)
    alpha = tl.load(layout.scalar_at(stats, side, ALPHA))
    beta = tl.load(layout.scalar_at(stats, side, BETA))

    major, minor = tl.maximum(top, left), tl.minimum(top, left)
    tile = major // TILE * (major // TILE + 1) // 2 + minor // TILE
    corner = _tile_at(moments, layer, 0, tile, splits, joint) + major % TILE * TILE + minor % TILE
    block = tl.load(corner + down * TILE + across)
    if top < left:
        block = tl.trans(block)
    block *= tl.where((top >= z_padded) == (side == 1), alpha, beta)
    to_low = joint.to(tl.int64) * padded
    out = layout.layer_at(factor, layer, to_low, SPLIT) + top.to(tl.int64) * padded + tl.program_id(1) * SIZE
    gain = FACTOR_GAIN / tl.load(layout.scalar_at(stats, side, BOUND))
    store_split(out + down * padded + across, to_low, block * gain, SPLIT)

    if bias_sums is not None:  # noqa: SIM102  The first test is settled at compile time, the second is not.
        if top == 0:
            split = tl.arange(0, MAX_BIAS_SPLITS)[:, None]
            sums = bias_sums + (layer.to(tl.int64) * bias_splits + split) * 3 * joint + left + across
            by_z = tl.load(sums, split < bias_splits, other=0.0)
            by_h = tl.load(sums + joint, split < bias_splits, other=0.0)
            plain = tl.load(sums + 2 * joint, split < bias_splits, other=0.0)
            # Packed rows sum to zero only up to rounding, which the mean effect would magnify.
            by_z -= plain * tl.load(layout.scalar_at(stats, 0, MEAN_EFFECT))
            by_h -= plain * tl.load(layout.scalar_at(stats, 1, MEAN_EFFECT))
            bias = tl.where(side == 0, alpha * by_z + beta * by_h, beta * by_z + alpha * by_h)
            tl.store(layout.bias_at(stats, joint) + left + tl.arange(0, SIZE), tl.sum(bias, 0) / ROW_GAIN)
