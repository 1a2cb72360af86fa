"""Bias, GELU, an optional gate, and dropout.

With u = y + bias, the normal distribution Φ and its density φ: g = u Φ, g₁ = Φ + u φ and g₂ = φ (2 - u²).
A gated y has twice the columns, and the second half gives the gate w. Otherwise w is 1.

    out = M g w          out' = M (g₁ u' w + g w')

Backward, with a = M A and b = M B, the adjoints are

    u: a g₁ w + b (g₂ u' w + g₁ w')      u': b g₁ w      w: a g + b g₁ u'      w': b g
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from simreg_kernels.encoder import Site
from simreg_kernels.encoder.fused.sites import at_site, load_within, mask_at, store_within

# The fastest on an H200 at a width of 3,072.
BLOCKS = {
    "forward": {"ROWS": 8, "COLUMNS": 256, "num_warps": 4},
    "back": {"ROWS": 2, "STEPS": 8, "COLUMNS": 256, "num_warps": 4},
    "dual back": {"ROWS": 4, "STEPS": 8, "COLUMNS": 256, "num_warps": 2},
}


@triton.jit
def _bell(u: tensor) -> tuple[tensor, tensor]:
    return 0.5 + 0.5 * tl.erf(u * 0.7071067811865476), tl.exp(-0.5 * u * u) * 0.3989422804014327


@triton.jit
def _load(pointers: tensor, c: tensor, WIDTH: constexpr) -> tensor:
    return load_within(pointers, c, WIDTH).to(tl.float32)


@triton.jit(do_not_specialize=["site"])
def _activate(
    y: tensor, out: tensor, bias: tensor, seed: tensor, site: tensor, rows: tensor,
    WIDTH: constexpr, GATED: constexpr, P: constexpr, DUAL: constexpr, INDEX: constexpr,
    ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    i, rows = tl.program_id(0).to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None], rows.to(INDEX)
    c, mask, w = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :], 1.0, 1.0
    y, out = y + i * (1 + GATED) * WIDTH + c, out + i * WIDTH + c
    if P > 0:
        mask = mask_at(seed, site, i, c, P)
    u = _load(y, c, WIDTH) + _load(bias + c, c, WIDTH)
    if GATED:
        w = _load(y + WIDTH, c, WIDTH) + _load(bias + WIDTH + c, c, WIDTH)
    cdf, pdf = _bell(u)
    store_within(out, u * cdf * w * mask, c, WIDTH)
    if DUAL:
        y += rows * (1 + GATED) * WIDTH
        tangent = (cdf + u * pdf) * _load(y, c, WIDTH) * w
        if GATED:
            tangent += u * cdf * _load(y + WIDTH, c, WIDTH)
        store_within(out + rows * WIDTH, tangent * mask, c, WIDTH)


@triton.jit(do_not_specialize=["site"])
def _activate_back(
    adjoint: tensor, y: tensor, sums: tensor, bias: tensor, seed: tensor, site: tensor, rows: tensor,
    WIDTH: constexpr, GATED: constexpr, P: constexpr, DUAL: constexpr, INDEX: constexpr,
    ROWS: constexpr, STEPS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """y becomes its adjoint. With `sums`, `adjoint` becomes the forward's output, which need not be kept."""
    c, block = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :], tl.program_id(0).to(INDEX)
    shift, for_bias, rows = _load(bias + c, c, WIDTH), tl.zeros([ROWS, COLUMNS], tl.float32), rows.to(INDEX)
    if GATED:
        gate_shift, for_gate_bias = _load(bias + WIDTH + c, c, WIDTH), for_bias
    for step in range(STEPS):
        i, mask, w = (block * STEPS + step) * ROWS + tl.arange(0, ROWS)[:, None], 1.0, 1.0
        at_u, at_a = y + i * (1 + GATED) * WIDTH + c, adjoint + i * WIDTH + c
        if P > 0:
            mask = mask_at(seed, site, i, c, P)
        u, a = _load(at_u, c, WIDTH) + shift, _load(at_a, c, WIDTH) * mask
        cdf, pdf = _bell(u)
        g, slope = u * cdf, cdf + u * pdf
        if GATED:
            w, for_w = _load(at_u + WIDTH, c, WIDTH) + gate_shift, a * g
        for_u = a * slope * w
        if DUAL:
            at_du, at_b = at_u + rows * (1 + GATED) * WIDTH, at_a + rows * WIDTH
            du, b = _load(at_du, c, WIDTH), _load(at_b, c, WIDTH) * mask
            for_u, tangent = for_u + pdf * (2 - u * u) * b * du * w, slope * du * w
            if GATED:
                dw = _load(at_du + WIDTH, c, WIDTH)
                for_u, for_w, tangent = for_u + b * slope * dw, for_w + b * slope * du, tangent + g * dw
                store_within(at_du + WIDTH, b * g, c, WIDTH)
            store_within(at_du, b * slope * w, c, WIDTH)
            if sums is not None:
                store_within(at_b, tangent * mask, c, WIDTH)
        store_within(at_u, for_u, c, WIDTH)
        if GATED:
            store_within(at_u + WIDTH, for_w, c, WIDTH)
            for_gate_bias += for_w
        if sums is not None:
            store_within(at_a, g * w * mask, c, WIDTH)
            for_bias += for_u
    if sums is not None:
        sums += block * (1 + GATED) * WIDTH + c
        store_within(sums, tl.sum(for_bias, 0)[None, :], c, WIDTH)
        if GATED:
            store_within(sums + WIDTH, tl.sum(for_gate_bias, 0)[None, :], c, WIDTH)


def activate(y: Tensor, bias: Tensor, is_gated: bool, site: Site) -> Tensor:
    grid, shared = _plan("forward", y, is_gated, site)
    out = y.new_empty(len(y), shared["WIDTH"])
    _activate[grid](y, out, bias, **shared)
    return out


def activate_back(
    adjoint: Tensor, y: Tensor, bias: Tensor, is_gated: bool, site: Site, learns: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    grid, shared = _plan("dual back" if len(y) > site.rows else "back", y, is_gated, site)
    sums = bias.new_empty(grid[0], len(bias)) if learns else None
    _activate_back[grid](adjoint, y, sums, bias, **shared)
    return (y, None, None) if sums is None else (y, sums.sum(0), adjoint)


def _plan(name: str, y: Tensor, is_gated: bool, site: Site) -> tuple[tuple[int, int], dict[str, Any]]:
    blocks, width = BLOCKS[name], y.shape[1] // (1 + is_gated)
    grid = site.rows // (blocks["ROWS"] * blocks.get("STEPS", 1)), triton.cdiv(width, blocks["COLUMNS"])
    return grid, blocks | at_site(site, y) | {"WIDTH": width, "GATED": is_gated, "DUAL": len(y) > site.rows}
