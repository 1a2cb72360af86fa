"""The last step forward: from sums to the value, and to the weights that the gradient needs.

Each side's centred RSM is K[i, j] = c[i]·c[j] + a[i] + a[j] + 2 shift, or 0 on a dropped diagonal, where
    a = effect − mean_effect        trace = Σ sq_norm        mean_trace = n |mean|²
    shift = trace / (2n(n − 1)) where the diagonal is dropped, else 0

Forward.   zh = ⟨K_z, K_h⟩, and likewise zz and hh. Tiles add it up themselves. From moments it is
           zh = zh_squares + 2n a_z·a_h − t_z·t_h − 2 z_shift h_trace, with t = sq_norm + 2a if the diagonal
           is dropped, else 0. kept_mean is mean_trace for `frobenius`, else 0.
           value = beta zh        beta = ±1 / √(z_norm h_norm)        z_norm = zz + kept_mean²
Backward.  G = ∂value/∂K_z = alpha K_z + beta K_h        alpha = −value / z_norm, and likewise for h
           No entry of the gradient's factor is larger than bound.
"""

import triton
import triton.language as tl

from simreg_kernels.measures import ROUNDING_STEPS
from simreg_kernels.triton_backend import layout
from simreg_kernels.triton_backend.layout import (
    ALPHA,
    BETA,
    BOUND,
    EFFECT,
    KEPT_MEAN,
    MEAN_EFFECT,
    SHIFT,
    SQ_NORM,
)

_FLOAT32_NOISE = tl.constexpr(ROUNDING_STEPS * 2.0**-23)
_FLOAT16_NOISE = tl.constexpr(2.0**-11)


@triton.jit
def row_totals(
    stats: tl.tensor,
    side: tl.constexpr,
    count: tl.tensor,
    slots: tl.tensor,
    joint: tl.tensor,
    DROP_DIAGONAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """mean_effect, shift, trace, and Σ sq_norm², the squares on the diagonal of c cᵀ."""
    effects = tl.zeros((BLOCK,), tl.float32)
    sq_norms = tl.zeros((BLOCK,), tl.float32)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, count, BLOCK):
        slot = start + tl.arange(0, BLOCK)
        effects += tl.load(
            layout.vector_at(stats, side, EFFECT, slots, joint) + slot, slot < count, other=0.0
        )
        sq_norm = tl.load(
            layout.vector_at(stats, side, SQ_NORM, slots, joint) + slot, slot < count, other=0.0
        )
        sq_norms += sq_norm
        squares += sq_norm * sq_norm
    n = tl.maximum(count, 2).to(tl.float32)
    trace = tl.sum(sq_norms)
    shift = trace / (n * (n - 1)) * (0.5 if DROP_DIAGONAL else 0.0)
    return tl.sum(effects) / n, shift, trace, tl.sum(squares)


@triton.jit
def _add_partials(partials: tl.tensor, partial_count: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, partial_count, BLOCK):
        index = start + tl.arange(0, BLOCK)
        total += tl.load(partials + 3 * index, index < partial_count, other=0.0)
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
    z_mean_effect: tl.tensor,
    h_mean_effect: tl.tensor,
    count: tl.tensor,
    slots: tl.tensor,
    joint: tl.tensor,
    DROP_DIAGONAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """What the rows' effects and the dropped diagonal add to the squared moments z·z, z·h and h·h."""
    zz = tl.zeros((BLOCK,), tl.float32)
    zh = tl.zeros((BLOCK,), tl.float32)
    hh = tl.zeros((BLOCK,), tl.float32)
    twice = 2.0 * count
    for start in range(0, count, BLOCK):
        slot = start + tl.arange(0, BLOCK)
        live = slot < count
        a_z = tl.load(layout.vector_at(stats, 0, EFFECT, slots, joint) + slot, live, z_mean_effect)
        a_h = tl.load(layout.vector_at(stats, 1, EFFECT, slots, joint) + slot, live, h_mean_effect)
        a_z, a_h = a_z - z_mean_effect, a_h - h_mean_effect
        zz += twice * a_z * a_z
        zh += twice * a_z * a_h
        hh += twice * a_h * a_h
        if DROP_DIAGONAL:
            t_z = 2.0 * a_z + tl.load(layout.vector_at(stats, 0, SQ_NORM, slots, joint) + slot, live, 0.0)
            t_h = 2.0 * a_h + tl.load(layout.vector_at(stats, 1, SQ_NORM, slots, joint) + slot, live, 0.0)
            zz -= t_z * t_z
            zh -= t_z * t_h
            hh -= t_h * t_h
    return tl.sum(zz), tl.sum(zh), tl.sum(hh)


@triton.jit
def _is_flat(
    inner: tl.tensor,
    squares: tl.tensor,
    trace: tl.tensor,
    diagonal_squares: tl.tensor,
    mean_trace: tl.tensor,
    n: tl.tensor,
    ON_TILES: tl.constexpr,
    SPLIT: tl.constexpr,
) -> tl.tensor:
    """Whether rounding alone could account for a side's variance."""
    if ON_TILES:
        noise = _FLOAT32_NOISE * _FLOAT32_NOISE * n * diagonal_squares
        if not SPLIT:
            noise += _FLOAT16_NOISE * _FLOAT16_NOISE * (trace * trace - diagonal_squares)
    else:
        noise = _FLOAT32_NOISE * squares
    return (inner <= noise) | (trace <= _FLOAT32_NOISE * _FLOAT32_NOISE * mean_trace)


@triton.jit
def _store_scalars(
    stats: tl.tensor,
    side: tl.constexpr,
    mean_effect: tl.tensor,
    shift: tl.tensor,
    kept_mean: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    own_squares: tl.tensor,
    other_squares: tl.tensor,
) -> None:
    bound = tl.abs(alpha) * tl.sqrt(own_squares) + tl.abs(beta) * tl.sqrt(other_squares)
    tl.store(layout.scalar_at(stats, side, MEAN_EFFECT), mean_effect)
    tl.store(layout.scalar_at(stats, side, SHIFT), shift)
    tl.store(layout.scalar_at(stats, side, KEPT_MEAN), kept_mean)
    tl.store(layout.scalar_at(stats, side, ALPHA), alpha)
    tl.store(layout.scalar_at(stats, side, BETA), beta)
    tl.store(layout.scalar_at(stats, side, BOUND), tl.where(bound == 0, 1.0, bound))


@triton.jit(do_not_specialize=["partial_count", "rows"])
def correlate(
    partials: tl.tensor,
    values: tl.tensor,
    partial_count: tl.tensor,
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
    """Per layer. `partials` is (layers, partial_count, 3): pieces of the sums of squares z·z, z·h and h·h."""
    layer = tl.program_id(0)
    count = layout.live_count(order, rows)
    n = count.to(tl.float32)
    stats = layout.layer_stats(stats, layer, slots, joint)
    partials += layer.to(tl.int64) * partial_count * 3
    zz_squares = _add_partials(partials, partial_count, BLOCK)
    zh_squares = _add_partials(partials + 1, partial_count, BLOCK)
    hh_squares = _add_partials(partials + 2, partial_count, BLOCK)
    z_mean_effect, z_shift, z_trace, z_diagonal = row_totals(
        stats, 0, count, slots, joint, DROP_DIAGONAL, BLOCK
    )
    h_mean_effect, h_shift, h_trace, h_diagonal = row_totals(
        stats, 1, count, slots, joint, DROP_DIAGONAL, BLOCK
    )
    z_mean_trace = n * _squared_length(layout.mean_at(stats), z_padded, BLOCK)
    h_mean_trace = n * _squared_length(layout.mean_at(stats) + z_padded, joint - z_padded, BLOCK)

    if ON_TILES:
        zz, zh, hh = zz_squares, zh_squares, hh_squares
    else:
        zz, zh, hh = _row_corrections(
            stats, z_mean_effect, h_mean_effect, count, slots, joint, DROP_DIAGONAL, BLOCK
        )
        zz += zz_squares - 2.0 * z_shift * z_trace
        zh += zh_squares - 2.0 * z_shift * h_trace
        hh += hh_squares - 2.0 * h_shift * h_trace

    flat = count < MIN_ROWS
    flat |= _is_flat(zz, zz_squares, z_trace, z_diagonal, z_mean_trace, n, ON_TILES, SPLIT)
    flat |= _is_flat(hh, hh_squares, h_trace, h_diagonal, h_mean_trace, n, ON_TILES, SPLIT)
    if DROP_DIAGONAL or not UNIT_ROWS:
        z_mean_trace, h_mean_trace = 0.0, 0.0
    z_norm = tl.where(flat, 1.0, zz + z_mean_trace * z_mean_trace)
    h_norm = tl.where(flat, 1.0, hh + h_mean_trace * h_mean_trace)
    beta = tl.div_rn(tl.where(flat, 0.0, 1.0), tl.sqrt_rn(z_norm) * tl.sqrt_rn(h_norm))
    if UNIT_ROWS:
        beta = tl.where(zh < 0, -beta, beta)
    beta += 0.0 * (z_trace + h_trace)  # Carries a NaN in a live row past `flat`.
    value = beta * zh + 0.0  # The sum turns -0 into 0.
    tl.store(values + layer, value)

    z_other, h_other = (hh_squares, zz_squares) if ON_TILES else (zh_squares, zh_squares)
    _store_scalars(stats, 0, z_mean_effect, z_shift, z_mean_trace, -value / z_norm, beta, zz_squares, z_other)
    _store_scalars(stats, 1, h_mean_effect, h_shift, h_mean_trace, -value / h_norm, beta, hh_squares, h_other)
