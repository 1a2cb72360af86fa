"""Bias, dropout, residual and layer normalization. Either the branch y or the normalization may be absent.

With the dropout mask M, ρ = 1 / √(var(s) + ε) and Π(u) = u - mean(u) - n mean(n u):

    s = r + M (y + bias)     n = ρ (s - mean(s))     out = γ n + β
    s' = r' + M y'           n' = ρ Π(s')            out' = γ n'

Backward, with a = γ A and b = γ B: the adjoint of s' is t = ρ Π(b), and that of s is

    ρ (Π(a) - n mean(b n') - t mean(n s') - n' mean(n b)),

each plus the adjoint that is carried to it by other ways.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from simreg_kernels.encoder import Site
from simreg_kernels.encoder.fused.sites import at_site, mask_at

# The fastest on an H200 at a width of 768.
BLOCKS = {
    "forward": {"ROWS": 1, "num_warps": 1},
    "back": {"ROWS": 2, "STEPS": 4, "num_warps": 4},
    "dual back": {"ROWS": 1, "STEPS": 4, "num_warps": 4},
}
_TUNED_COLUMNS, _MOST_WARPS = 1024, 16


@triton.jit
def _mean(x: tensor, WIDTH: constexpr) -> tensor:
    return tl.sum(x, 1)[:, None] / WIDTH


@triton.jit
def _load(pointers: tensor, live: tensor) -> tensor:
    return tl.load(pointers, live, 0.0).to(tl.float32)


@triton.jit
def _normalized(s: tensor, live: tensor, eps: tensor, WIDTH: constexpr) -> tuple[tensor, tensor]:
    centred = tl.where(live, s - _mean(s, WIDTH), 0.0)
    rho = tl.rsqrt(_mean(centred * centred, WIDTH) + eps)
    return centred * rho, rho


@triton.jit
def _projected(u: tensor, n: tensor, live: tensor, WIDTH: constexpr) -> tuple[tensor, tensor]:
    along = _mean(n * u, WIDTH)
    return tl.where(live, u - _mean(u, WIDTH) - n * along, 0.0), along


@triton.jit(do_not_specialize=["site"])
def _normalize(
    y: tensor, residual: tensor, summed: tensor, out: tensor, vectors: tensor,
    seed: tensor, site: tensor, rows: tensor, eps: tensor,
    WIDTH: constexpr, PADDED: constexpr, P: constexpr, DUAL: constexpr, INDEX: constexpr, ROWS: constexpr,
) -> None:  # fmt: skip
    i, c = tl.program_id(0).to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, PADDED)[None, :]
    live, at, mask = c < WIDTH, i * WIDTH + c, 1.0
    if P > 0:
        mask = mask_at(seed, site, i, c, P)
    s = _load(residual + at, live)
    if y is not None:
        s += mask * (_load(y + at, live) + _load(vectors + c, live))
    if out is not None:
        gamma = _load(vectors + WIDTH + c, live)
        n, rho = _normalized(s, live, eps, WIDTH)
    if y is not None:
        tl.store(summed + at, s, live)
    if out is not None:
        tl.store(out + at, gamma * n + _load(vectors + 2 * WIDTH + c, live), live)
    if DUAL:
        at += rows.to(INDEX) * WIDTH
        ds = _load(residual + at, live)
        if y is not None:
            ds += mask * _load(y + at, live)
            tl.store(summed + at, ds, live)
        if out is not None:
            tl.store(out + at, gamma * rho * _projected(ds, n, live, WIDTH)[0], live)


@triton.jit(do_not_specialize=["site"])
def _normalize_back(
    adjoint: tensor, carried: tensor, summed: tensor, for_residual: tensor, for_y: tensor, sums: tensor,
    vectors: tensor, seed: tensor, site: tensor, rows: tensor, eps: tensor,
    WIDTH: constexpr, PADDED: constexpr, P: constexpr, DUAL: constexpr, INDEX: constexpr,
    ROWS: constexpr, STEPS: constexpr,
) -> None:  # fmt: skip
    c, block = tl.arange(0, PADDED)[None, :], tl.program_id(0).to(INDEX)
    live, zero = c < WIDTH, tl.zeros([ROWS, PADDED], tl.float32)
    gamma, for_bias, for_gamma, for_beta = _load(vectors + WIDTH + c, live), zero, zero, zero
    for step in range(STEPS):
        i = (block * STEPS + step) * ROWS + tl.arange(0, ROWS)[:, None]
        at, mask, result, t = i * WIDTH + c, 1.0, zero, zero
        under = at + rows.to(INDEX) * WIDTH
        if P > 0:
            mask = mask_at(seed, site, i, c, P)
        if adjoint is not None:
            a, s = _load(adjoint + at, live), _load(summed + at, live)
            if DUAL:
                b, ds = _load(adjoint + under, live), _load(summed + under, live)
            n, rho = _normalized(s, live, eps, WIDTH)
            result = _projected(gamma * a, n, live, WIDTH)[0]
            for_gamma, for_beta = for_gamma + a * n, for_beta + a
            if DUAL:
                dn, ds_along = _projected(ds, n, live, WIDTH)
                t, b_along = _projected(gamma * b, n, live, WIDTH)
                dn, t = rho * dn, rho * t
                result -= n * _mean(gamma * b * dn, WIDTH) + t * ds_along + dn * b_along
                for_gamma += b * dn
            result *= rho
        if carried is not None:
            result += _load(carried + at, live)
            if DUAL:
                t += _load(carried + under, live)
        for_bias += mask * result
        if adjoint is not None:
            if DUAL:
                tl.store(for_residual + under, t, live)
            tl.store(for_residual + at, result, live)
        if for_y is not None:
            if DUAL:
                tl.store(for_y + under, mask * t, live)
            tl.store(for_y + at, mask * result, live)
    if sums is not None:
        sums += block * 3 * WIDTH + c
        tl.store(sums, tl.sum(for_bias, 0)[None, :], live)
        tl.store(sums + WIDTH, tl.sum(for_gamma, 0)[None, :], live)
        tl.store(sums + 2 * WIDTH, tl.sum(for_beta, 0)[None, :], live)


def normalize(
    y: Tensor | None, residual: Tensor, vectors: Tensor, eps: float | None, dtype: torch.dtype, site: Site
) -> tuple[Tensor, Tensor]:
    summed = residual if y is None else y if y.dtype == residual.dtype else torch.empty_like(residual)
    out = None if eps is None else torch.empty_like(residual, dtype=dtype)
    shared = _arguments("forward", residual, eps, site)
    _normalize[(site.rows // shared["ROWS"],)](y, residual, summed, out, vectors, **shared)
    return summed, summed if out is None else out


def normalize_back(
    adjoint: Tensor, carried: Tensor | None, summed: Tensor, vectors: Tensor, eps: float | None,
    y_dtype: torch.dtype | None, site: Site, learns: bool,
) -> tuple[Tensor, Any, Tensor | None]:  # fmt: skip
    shared = _arguments("dual back" if len(adjoint) > site.rows else "back", adjoint, eps, site)
    blocks = site.rows // (shared["ROWS"] * shared["STEPS"])
    adjoints = (None, adjoint) if eps is None else (adjoint, carried)
    for_residual = adjoint if eps is None else torch.empty_like(summed)
    for_y = y_dtype and torch.empty_like(adjoint, dtype=y_dtype)
    sums = vectors.new_empty(blocks, len(vectors)) if learns else None
    _normalize_back[(blocks,)](*adjoints, summed, for_residual, for_y, sums, vectors, **shared)
    return for_residual, for_y, None if sums is None else sums.sum(0)


def _arguments(name: str, x: Tensor, eps: float | None, site: Site) -> dict[str, Any]:
    blocks, padded = BLOCKS[name], triton.next_power_of_2(x.shape[1])
    warps = min(blocks["num_warps"] * max(padded // _TUNED_COLUMNS, 1), _MOST_WARPS)
    sizes = {"WIDTH": x.shape[1], "PADDED": padded, "DUAL": len(x) > site.rows, "num_warps": warps}
    return blocks | sizes | at_site(site, x) | {"eps": float(eps or 0)}
