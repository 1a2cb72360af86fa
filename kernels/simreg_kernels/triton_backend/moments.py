"""The moment route: the lower triangle of the joint second moments of z and h, summed over rows.

`moments` is (layers, splits, tiles, TILE, TILE). Splitting the rows fills the GPU when tiles are few, and
adding the splits in a fixed order gives the same bits on every run.
"""

import triton
import triton.language as tl

from simreg_kernels.triton_backend.layout import (
    BOUND,
    FACTOR_GAIN,
    MEAN_PULL,
    OTHER,
    OWN,
    PULL,
    ROW_GAIN,
    TILE,
    UNDO_PRODUCT_GAIN,
    bias_at,
    layer_planes,
    layer_stats,
    live_count,
    lower_tile,
    scalar_at,
    vector_at,
)
from simreg_kernels.triton_backend.planes import load_planes, product, store_planes

MAX_PULL_SPLITS = tl.constexpr(32)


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
    across = joint // TILE
    return moments + ((layer.to(tl.int64) * splits + split) * (across * (across + 1) // 2) + tile) * (
        TILE * TILE
    )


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
    staged: tl.tensor,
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
    first, steps = _share_of_rows(tl.minimum(live_count(order, rows) - start, chunk), DEPTH)
    if (steps == 0) & (start > 0):
        return
    tile_row, tile_column = lower_tile(tile)
    across, along = tl.arange(0, TILE), tl.arange(0, DEPTH)
    plane, step = chunk.to(tl.int64) * joint, DEPTH * joint
    staged = layer_planes(staged, layer, plane, SPLIT) + first.to(tl.int64) * joint
    a, a_offsets = staged + tile_row * TILE, across[:, None] + along[None, :] * joint
    b, b_offsets = staged + tile_column * TILE, across[None, :] + along[:, None] * joint
    total = product(a, a_offsets, step, plane, b, b_offsets, step, plane, steps, SPLIT) * UNDO_PRODUCT_GAIN

    out = _tile_at(moments, layer, tl.program_id(1), tile, tl.num_programs(1), joint)
    _accumulate(out + (across[:, None] * TILE + across[None, :]), total, start)


@triton.jit(do_not_specialize=["rows"])
def add_pulled_rows(
    staged: tl.tensor,
    pulled: tl.tensor,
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
) -> None:
    """Per block of columns, split and layer: adds a chunk's rows, weighted by each side's pull and by 1.

    `pulled` is (layers, splits, 3, joint). It becomes the gradient's bias row.
    """
    layer = tl.program_id(2)
    column = first_column + tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    first, steps = _share_of_rows(tl.minimum(live_count(order, rows) - start, chunk), ROWS)
    plane = chunk.to(tl.int64) * joint
    staged = layer_planes(staged, layer, plane, SPLIT) + column[None, :]
    stats = layer_stats(stats, layer, slots, joint)
    by_z = tl.zeros((ROWS, COLUMNS), tl.float32)
    by_h = tl.zeros((ROWS, COLUMNS), tl.float32)
    plain = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(steps):
        local = first + step * ROWS + tl.arange(0, ROWS)[:, None]
        centred = load_planes(staged + local.to(tl.int64) * joint, plane, SPLIT)
        by_z += centred * tl.load(vector_at(stats, 0, PULL, slots, joint) + start + local)
        by_h += centred * tl.load(vector_at(stats, 1, PULL, slots, joint) + start + local)
        plain += centred

    out = pulled + (layer.to(tl.int64) * tl.num_programs(1) + tl.program_id(1)) * 3 * joint + column
    _accumulate(out, tl.sum(by_z, 0), start)
    _accumulate(out + joint, tl.sum(by_h, 0), start)
    _accumulate(out + 2 * joint, tl.sum(plain, 0), start)


@triton.jit(do_not_specialize=["splits"])
def square_moments(
    moments: tl.tensor,
    shares: tl.tensor,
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

    tile_row, tile_column = lower_tile(tile)
    block = (tile_row * TILE >= z_padded).to(tl.int32) + (tile_column * TILE >= z_padded).to(tl.int32)
    # The blocks z·z and h·h are symmetric, and only one half of each was formed.
    share = tl.sum(total * total) * tl.where((block != 1) & (tile_row != tile_column), 2.0, 1.0)
    which = tl.arange(0, 4)
    shares += (layer.to(tl.int64) * tl.num_programs(0) + tl.program_id(0)) * 3
    tl.store(shares + which, tl.where(which == block, share, 0.0), which < 3)


@triton.jit(do_not_specialize=["splits", "pull_splits", "side"])
def moment_factor(
    moments: tl.tensor,
    pulled: tl.tensor,
    factor: tl.tensor,
    splits: tl.tensor,
    pull_splits: tl.tensor,
    side: tl.tensor,
    padded: tl.tensor,
    stats: tl.tensor,
    slots: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    SPLIT: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """Per block and layer: the (joint, padded) matrix and the bias that turn staged rows into a gradient."""
    top, layer = tl.program_id(0) * SIZE, tl.program_id(2)
    left = side * z_padded + tl.program_id(1) * SIZE
    down, across = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    stats = layer_stats(stats, layer, slots, joint)
    own, other = tl.load(scalar_at(stats, side, OWN)), tl.load(scalar_at(stats, side, OTHER))

    major, minor = tl.maximum(top, left), tl.minimum(top, left)
    tile = major // TILE * (major // TILE + 1) // 2 + minor // TILE
    corner = _tile_at(moments, layer, 0, tile, splits, joint) + major % TILE * TILE + minor % TILE
    block = tl.load(corner + down * TILE + across)
    if top < left:
        block = tl.trans(block)
    block *= tl.where((top >= z_padded) == (side == 1), own, other)
    plane = joint.to(tl.int64) * padded
    out = layer_planes(factor, layer, plane, SPLIT) + top.to(tl.int64) * padded + tl.program_id(1) * SIZE
    gain = FACTOR_GAIN / tl.load(scalar_at(stats, side, BOUND))
    store_planes(out + down * padded + across, plane, block * gain, SPLIT)

    if pulled is not None:  # noqa: SIM102  The first test is settled at compile time, the second is not.
        if top == 0:
            split = tl.arange(0, MAX_PULL_SPLITS)[:, None]
            sums = pulled + (layer.to(tl.int64) * pull_splits + split) * 3 * joint + left + across
            by_z = tl.load(sums, split < pull_splits, other=0.0)
            by_h = tl.load(sums + joint, split < pull_splits, other=0.0)
            plain = tl.load(sums + 2 * joint, split < pull_splits, other=0.0)
            # Staged rows sum to zero only up to rounding, which the mean pull would magnify.
            by_z -= plain * tl.load(scalar_at(stats, 0, MEAN_PULL))
            by_h -= plain * tl.load(scalar_at(stats, 1, MEAN_PULL))
            bias = tl.where(side == 0, own * by_z + other * by_h, other * by_z + own * by_h)
            tl.store(bias_at(stats, joint) + left + tl.arange(0, SIZE), tl.sum(bias, 0) / ROW_GAIN)
