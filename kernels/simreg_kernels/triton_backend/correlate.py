"""The last step forward: from sums to the value, and to the weights that the gradient needs."""

import triton
import triton.language as tl

from simreg_kernels.measures import ROUNDING_STEPS
from simreg_kernels.triton_backend.layout import (
    BOUND,
    LEVEL,
    MEAN_PULL,
    OTHER,
    OWN,
    PULL,
    RADIUS,
    SHIFT,
    layer_stats,
    live_count,
    mean_at,
    scalar_at,
    vector_at,
)
from simreg_kernels.triton_backend.totals import row_totals

_FLOAT32_NOISE = tl.constexpr(ROUNDING_STEPS * 2.0**-23)
_FLOAT16_NOISE = tl.constexpr(2.0**-11)


@triton.jit
def _add_shares(shares: tl.tensor, parts: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, parts, BLOCK):
        part = start + tl.arange(0, BLOCK)
        total += tl.load(shares + 3 * part, part < parts, other=0.0)
    return tl.sum(total)


@triton.jit
def _squared_length(vector: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, size, BLOCK):
        index = start + tl.arange(0, BLOCK)
        entry = tl.load(vector + index, index < size, other=0.0)
        total += entry * entry
    return tl.sum(total)


@triton.jit
def _row_corrections(
    stats: tl.tensor,
    z_mean_pull: tl.tensor,
    h_mean_pull: tl.tensor,
    count: tl.tensor,
    slots: tl.tensor,
    joint: tl.tensor,
    DROP_DIAGONAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """What the rows' pulls and the dropped diagonal add to the squared moments z·z, z·h and h·h."""
    zz = tl.zeros((BLOCK,), tl.float32)
    zh = tl.zeros((BLOCK,), tl.float32)
    hh = tl.zeros((BLOCK,), tl.float32)
    twice = 2.0 * count
    for start in range(0, count, BLOCK):
        slot = start + tl.arange(0, BLOCK)
        live = slot < count
        z = tl.load(vector_at(stats, 0, PULL, slots, joint) + slot, live, other=z_mean_pull) - z_mean_pull
        h = tl.load(vector_at(stats, 1, PULL, slots, joint) + slot, live, other=h_mean_pull) - h_mean_pull
        zz += twice * z * z
        zh += twice * z * h
        hh += twice * h * h
        if DROP_DIAGONAL:
            z = 2.0 * z + tl.load(vector_at(stats, 0, RADIUS, slots, joint) + slot, live, other=0.0)
            h = 2.0 * h + tl.load(vector_at(stats, 1, RADIUS, slots, joint) + slot, live, other=0.0)
            zz -= z * z
            zh -= z * h
            hh -= h * h
    return tl.sum(zz), tl.sum(zh), tl.sum(hh)


@triton.jit
def _is_flat(
    inner: tl.tensor,
    squares: tl.tensor,
    spread: tl.tensor,
    radius_squares: tl.tensor,
    level: tl.tensor,
    n: tl.tensor,
    ON_TILES: tl.constexpr,
    SPLIT: tl.constexpr,
) -> tl.tensor:
    """Whether rounding alone could account for a side's variance."""
    if ON_TILES:
        noise = _FLOAT32_NOISE * _FLOAT32_NOISE * n * radius_squares
        if not SPLIT:
            noise += _FLOAT16_NOISE * _FLOAT16_NOISE * (spread * spread - radius_squares)
    else:
        noise = _FLOAT32_NOISE * squares
    return (inner <= noise) | (spread <= _FLOAT32_NOISE * _FLOAT32_NOISE * level)


@triton.jit
def _note_side(
    stats: tl.tensor,
    side: tl.constexpr,
    mean_pull: tl.tensor,
    shift: tl.tensor,
    level: tl.tensor,
    own: tl.tensor,
    other: tl.tensor,
    own_squares: tl.tensor,
    other_squares: tl.tensor,
) -> None:
    bound = tl.abs(own) * tl.sqrt(own_squares) + tl.abs(other) * tl.sqrt(other_squares)
    tl.store(scalar_at(stats, side, MEAN_PULL), mean_pull)
    tl.store(scalar_at(stats, side, SHIFT), shift)
    tl.store(scalar_at(stats, side, LEVEL), level)
    tl.store(scalar_at(stats, side, OWN), own)
    tl.store(scalar_at(stats, side, OTHER), other)
    tl.store(scalar_at(stats, side, BOUND), tl.where(bound == 0, 1.0, bound))


@triton.jit(do_not_specialize=["parts", "rows"])
def correlate(
    shares: tl.tensor,
    values: tl.tensor,
    parts: tl.tensor,
    order: tl.tensor,
    stats: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    z_padded: tl.tensor,
    joint: tl.tensor,
    ON_TILES: tl.constexpr,
    UNIT_ROWS: tl.constexpr,
    DROP_DIAGONAL: tl.constexpr,
    MIN_ROWS: tl.constexpr,
    SPLIT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Per layer. `shares` is (layers, parts, 3): pieces of the sums of squares z·z, z·h and h·h."""
    layer = tl.program_id(0)
    count = live_count(order, rows)
    n = count.to(tl.float32)
    stats = layer_stats(stats, layer, slots, joint)
    shares += layer.to(tl.int64) * parts * 3
    zz_squares = _add_shares(shares, parts, BLOCK)
    zh_squares = _add_shares(shares + 1, parts, BLOCK)
    hh_squares = _add_shares(shares + 2, parts, BLOCK)
    z_pull, z_shift, z_spread, z_radii = row_totals(stats, 0, count, slots, joint, DROP_DIAGONAL, BLOCK)
    h_pull, h_shift, h_spread, h_radii = row_totals(stats, 1, count, slots, joint, DROP_DIAGONAL, BLOCK)
    z_level = n * _squared_length(mean_at(stats), z_padded, BLOCK)
    h_level = n * _squared_length(mean_at(stats) + z_padded, joint - z_padded, BLOCK)

    if ON_TILES:
        zz, zh, hh = zz_squares, zh_squares, hh_squares
    else:
        zz, zh, hh = _row_corrections(stats, z_pull, h_pull, count, slots, joint, DROP_DIAGONAL, BLOCK)
        zz += zz_squares - 2.0 * z_shift * z_spread
        zh += zh_squares - 2.0 * z_shift * h_spread
        hh += hh_squares - 2.0 * h_shift * h_spread

    flat = count < MIN_ROWS
    flat |= _is_flat(zz, zz_squares, z_spread, z_radii, z_level, n, ON_TILES, SPLIT)
    flat |= _is_flat(hh, hh_squares, h_spread, h_radii, h_level, n, ON_TILES, SPLIT)
    if DROP_DIAGONAL or not UNIT_ROWS:
        z_level, h_level = 0.0, 0.0
    z_norm = tl.where(flat, 1.0, zz + z_level * z_level)
    h_norm = tl.where(flat, 1.0, hh + h_level * h_level)
    slope = tl.div_rn(tl.where(flat, 0.0, 1.0), tl.sqrt_rn(z_norm) * tl.sqrt_rn(h_norm))
    if UNIT_ROWS:
        slope = tl.where(zh < 0, -slope, slope)
    slope += 0.0 * (z_spread + h_spread)  # Carries a NaN in a live row past `flat`.
    value = slope * zh + 0.0  # The sum turns -0 into 0.
    tl.store(values + layer, value)

    z_other, h_other = (hh_squares, zz_squares) if ON_TILES else (zh_squares, zh_squares)
    _note_side(stats, 0, z_pull, z_shift, z_level, -value / z_norm, slope, zz_squares, z_other)
    _note_side(stats, 1, h_pull, h_shift, h_level, -value / h_norm, slope, hh_squares, h_other)
