"""Attention within each row's bounds, and rotary positions.

With the scale c, the dropout mask M and the added score T:

    S = c q·k + T                 P = softmax(S)                       O = (M P) V
    S' = c (q'·k + q·k') + T'     m = Σⱼ P S'     P' = P (S' - m)      O' = (M P') V + (M P) V'

Backward, with G = M (B·V), H = M (A·V + B·V'), n = B·O and E = A·O + B·O':

    U = P (G - n) is the adjoint of S' and T', and R = P (H - E) + U (S' - m) that of S and T.

`stats` holds four numbers for each head and row: the softmax's log-sum, m, E and n.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from simreg_kernels.encoder import SITES_PER_HEAD, Added, Sight, Site
from simreg_kernels.encoder.fused.sites import at_site, launching, load_within, mask_at, store_within

BLOCKS = {
    # The fastest on an H200 with heads of 64, for texts of about 40 tokens and for those of some hundreds.
    "narrow": {"BLOCK": 16, "INNER": 32, "num_warps": 1, "num_stages": 2},
    "wide": {"BLOCK": 64, "INNER": 32, "num_warps": 4, "num_stages": 2},
    # For added scores and for larger heads. These have not been timed, and spill the fewest registers.
    "added": {"BLOCK": 16, "INNER": 32, "num_warps": 4, "num_stages": 1},
    "large": {"BLOCK": 16, "INNER": 16, "num_warps": 4, "num_stages": 1},
    "rotate": {"ROWS": 16, "num_warps": 4},
}
_TUNED_HEAD_BYTES = 128
_SITES_PER_HEAD = constexpr(SITES_PER_HEAD)


@triton.jit
def _dot(a: tensor, b: tensor, into: tensor = None) -> tensor:
    return tl.dot(a.to(b.dtype), b, into, input_precision="ieee")


@triton.jit
def _row_dots(a: tensor, b: tensor) -> tensor:
    return tl.sum(a.to(tl.float32) * b.to(tl.float32), 1)


@triton.jit
def _column(i: tensor, j: tensor, reach: tensor) -> tensor:
    return tl.minimum(tl.maximum(reach + i - j, 0), 2 * reach - 1)


@triton.jit
def _with_added(
    s: tensor, by_query: tensor, by_key: tensor, origin: tensor, i: tensor, j: tensor, inside: tensor,
    reach: tensor,
) -> tensor:  # fmt: skip
    """`origin` is the tables' first row for this head and half."""
    if by_query is not None:
        s += tl.load(by_query + (origin + i) * 2 * reach + _column(i, j, reach), inside, 0.0).to(tl.float32)
    if by_key is not None:
        s += tl.load(by_key + (origin + j) * 2 * reach + _column(i, j, reach), inside, 0.0).to(tl.float32)
    return s


@triton.jit
def _leave(
    table: tensor, own: tensor, column: tensor, inside: tensor, adjoint: tensor, low: tensor, high: tensor,
    reach: tensor,
) -> tuple[tensor, tensor]:  # fmt: skip
    """Each pair of rows owns its entry. Far pairs share the two outer ones, whose sums are returned."""
    is_low, is_high = column == 0, column == 2 * reach - 1
    tl.store(table + own[:, None] * 2 * reach + column, adjoint, inside & ~is_low & ~is_high)
    return low + tl.sum(tl.where(is_low, adjoint, 0.0), 1), high + tl.sum(tl.where(is_high, adjoint, 0.0), 1)


@triton.jit
def _leave_ends(table: tensor, own: tensor, low: tensor, high: tensor, reach: tensor) -> None:
    tl.store(table + own * 2 * reach, low)
    tl.store(table + (own + 1) * 2 * reach - 1, high)


@triton.jit(do_not_specialize=["site"])
def _attend(
    qkv: tensor, out: tensor, stats: tensor, by_query: tensor, by_key: tensor, first: tensor, last: tensor,
    seed: tensor, site: tensor, rows: tensor, reach: tensor, scale: tensor,
    WIDTH: constexpr, HEAD: constexpr, PADDED: constexpr, P: constexpr, DUAL: constexpr, INDEX: constexpr,
    BLOCK: constexpr, INNER: constexpr,
) -> None:  # fmt: skip
    i, head, rows = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1), rows.to(INDEX)
    d, below, origin = tl.arange(0, PADDED)[None, :], rows * 3 * WIDTH, head * (1 + DUAL) * rows
    c, lo, hi = head * HEAD + d, tl.load(first + i), tl.load(last + i)
    q = load_within(qkv + i[:, None] * 3 * WIDTH + c, d, HEAD)
    top, total = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.float32)
    o = tl.zeros([BLOCK, PADDED], tl.float32)
    if DUAL:
        dq = load_within(qkv + below + i[:, None] * 3 * WIDTH + c, d, HEAD)
        m, do = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, PADDED], tl.float32)
    for start in range(tl.min(lo), tl.max(hi), INNER):
        j = start + tl.arange(0, INNER)
        at = qkv + tl.minimum(j, rows - 1)[:, None] * 3 * WIDTH + WIDTH + c
        k, v = load_within(at, d, HEAD), load_within(at + WIDTH, d, HEAD)
        inside = (j[None, :] >= lo[:, None]) & (j[None, :] < hi[:, None])
        s = _dot(q, tl.trans(k)) * scale
        s = _with_added(s, by_query, by_key, origin, i[:, None], j[None, :], inside, reach)
        s = tl.where(inside, s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, 1))
        e, shrink = tl.exp(s - new_top[:, None]), tl.exp(top - new_top)
        top, total, o = new_top, total * shrink + tl.sum(e, 1), o * shrink[:, None]
        if DUAL:
            # Centred on the running mean before it is rounded for the product.
            dk = load_within(at + below, d, HEAD)
            ds = _dot(q, tl.trans(dk), _dot(dq, tl.trans(k))) * scale - m[:, None]
            ds = _with_added(ds, by_query, by_key, origin + rows, i[:, None], j[None, :], inside, reach)
            shift = tl.sum(e * ds, 1) / tl.maximum(total, 1e-30)
            m, ds, do = m + shift, ds - shift[:, None], do * shrink[:, None] - shift[:, None] * o
        if P > 0:
            e *= mask_at(seed, site + _SITES_PER_HEAD * head, i[:, None], j[None, :], P)
        o = _dot(e, v, o)
        if DUAL:
            do = _dot(e, load_within(at + below + WIDTH, d, HEAD), _dot(e * ds, v, do))
    store_within(out + i[:, None] * WIDTH + c, o / total[:, None], d, HEAD)
    tl.store(stats + head * 4 * rows + i, top + tl.log(total))
    if DUAL:
        store_within(out + (rows + i[:, None]) * WIDTH + c, do / total[:, None], d, HEAD)
        tl.store(stats + (head * 4 + 1) * rows + i, m)


@triton.jit(do_not_specialize=["site"])
def _attend_queries(
    qkv: tensor, out: tensor, adjoint: tensor, result: tensor, sums: tensor, for_added: tensor, stats: tensor,
    by_query: tensor, by_key: tensor, first: tensor, last: tensor,
    seed: tensor, site: tensor, rows: tensor, reach: tensor, scale: tensor,
    WIDTH: constexpr, HEAD: constexpr, PADDED: constexpr, P: constexpr, DUAL: constexpr, INDEX: constexpr,
    BLOCK: constexpr, INNER: constexpr,
) -> None:  # fmt: skip
    """Also leaves n and E for `_attend_keys`."""
    i, head, rows = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1), rows.to(INDEX)
    d, below, origin = tl.arange(0, PADDED)[None, :], rows * 3 * WIDTH, head * (1 + DUAL) * rows
    c, lo, hi, stats = head * HEAD + d, tl.load(first + i), tl.load(last + i), stats + head * 4 * rows + i
    wide, narrow = i[:, None] * 3 * WIDTH + c, i[:, None] * WIDTH + c
    q, a = load_within(qkv + wide, d, HEAD), load_within(adjoint + narrow, d, HEAD)
    o, lse = load_within(out + narrow, d, HEAD), tl.load(stats)
    e, for_q = _row_dots(a, o), tl.zeros([BLOCK, PADDED], tl.float32)
    low, high = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    if DUAL:
        dq, b = (
            load_within(qkv + below + wide, d, HEAD),
            load_within(adjoint + rows * WIDTH + narrow, d, HEAD),
        )
        m, n, for_dq = tl.load(stats + rows), _row_dots(b, o), tl.zeros([BLOCK, PADDED], tl.float32)
        e, u_low, u_high = e + _row_dots(b, load_within(out + rows * WIDTH + narrow, d, HEAD)), low, high
        tl.store(stats + 3 * rows, n)
    tl.store(stats + 2 * rows, e)
    for start in range(tl.min(lo), tl.max(hi), INNER):
        j = start + tl.arange(0, INNER)
        at = qkv + tl.minimum(j, rows - 1)[:, None] * 3 * WIDTH + WIDTH + c
        k, v = load_within(at, d, HEAD), load_within(at + WIDTH, d, HEAD)
        inside, mask = (j[None, :] >= lo[:, None]) & (j[None, :] < hi[:, None]), 1.0
        s = _dot(q, tl.trans(k)) * scale - lse[:, None]
        s = _with_added(s, by_query, by_key, origin, i[:, None], j[None, :], inside, reach)
        p = tl.exp(tl.where(inside, s, float("-inf")))
        if P > 0:
            mask = mask_at(seed, site + _SITES_PER_HEAD * head, i[:, None], j[None, :], P)
        h = _dot(a, tl.trans(v))
        if DUAL:
            dk = load_within(at + below, d, HEAD)
            h = _dot(b, tl.trans(load_within(at + below + WIDTH, d, HEAD)), h)
            ds = _dot(q, tl.trans(dk), _dot(dq, tl.trans(k))) * scale - m[:, None]
            ds = _with_added(ds, by_query, by_key, origin + rows, i[:, None], j[None, :], inside, reach)
            u = p * (mask * _dot(b, tl.trans(v)) - n[:, None])
            r = p * (mask * h - e[:, None]) + u * ds
            for_q, for_dq = _dot(u, dk, _dot(r, k, for_q)), _dot(u, k, for_dq)
        else:
            r = p * (mask * h - e[:, None])
            for_q = _dot(r, k, for_q)
        if for_added is not None:
            column = _column(i[:, None], j[None, :], reach)
            low, high = _leave(for_added, origin + i, column, inside, r, low, high, reach)
            if DUAL:
                u_low, u_high = _leave(for_added, origin + rows + i, column, inside, u, u_low, u_high, reach)
    store_within(result + wide, for_q * scale, d, HEAD)
    if DUAL:
        store_within(result + below + wide, for_dq * scale, d, HEAD)
    if for_added is not None:
        _leave_ends(for_added, origin + i, low, high, reach)
        if DUAL:
            _leave_ends(for_added, origin + rows + i, u_low, u_high, reach)
    if sums is not None:
        sums += tl.program_id(0).to(INDEX) * 3 * WIDTH + c
        store_within(sums, tl.sum(for_q, 0)[None, :] * scale, d, HEAD)


@triton.jit(do_not_specialize=["site"])
def _attend_keys(
    qkv: tensor, adjoint: tensor, result: tensor, sums: tensor, for_added: tensor, stats: tensor,
    by_query: tensor, by_key: tensor, first: tensor, last: tensor,
    seed: tensor, site: tensor, rows: tensor, reach: tensor, scale: tensor,
    WIDTH: constexpr, HEAD: constexpr, PADDED: constexpr, P: constexpr, DUAL: constexpr, INDEX: constexpr,
    BLOCK: constexpr, INNER: constexpr,
) -> None:  # fmt: skip
    """The same tiles, transposed. Seeing is mutual, so a key's queries have the same bounds."""
    j, head, rows = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1), rows.to(INDEX)
    d, below, origin = tl.arange(0, PADDED)[None, :], rows * 3 * WIDTH, head * (1 + DUAL) * rows
    c, lo, hi = head * HEAD + d, tl.load(first + j), tl.load(last + j)
    wide = j[:, None] * 3 * WIDTH + WIDTH + c
    k, v = load_within(qkv + wide, d, HEAD), load_within(qkv + wide + WIDTH, d, HEAD)
    for_k, for_v = tl.zeros([BLOCK, PADDED], tl.float32), tl.zeros([BLOCK, PADDED], tl.float32)
    low, high = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    if DUAL:
        dk, dv = load_within(qkv + below + wide, d, HEAD), load_within(qkv + below + wide + WIDTH, d, HEAD)
        for_dk, for_dv, u_low, u_high = for_k, for_v, low, high
    for start in range(tl.min(lo), tl.max(hi), INNER):
        i = start + tl.arange(0, INNER)
        safe = tl.minimum(i, rows - 1)
        at_q, at_a = qkv + safe[:, None] * 3 * WIDTH + c, adjoint + safe[:, None] * WIDTH + c
        at_stats = stats + head * 4 * rows + safe[None, :]
        q, a = load_within(at_q, d, HEAD), load_within(at_a, d, HEAD)
        inside, mask = (i[None, :] >= lo[:, None]) & (i[None, :] < hi[:, None]), 1.0
        s = _dot(k, tl.trans(q)) * scale - tl.load(at_stats)
        s = _with_added(s, by_query, by_key, origin, i[None, :], j[:, None], inside, reach)
        p = tl.exp(tl.where(inside, s, float("-inf")))
        if P > 0:
            mask = mask_at(seed, site + _SITES_PER_HEAD * head, i[None, :], j[:, None], P)
        h, e = _dot(v, tl.trans(a)), tl.load(at_stats + 2 * rows)
        for_v = _dot(mask * p, a, for_v)
        if DUAL:
            dq, b = load_within(at_q + below, d, HEAD), load_within(at_a + rows * WIDTH, d, HEAD)
            h = _dot(dv, tl.trans(b), h)
            ds = _dot(dk, tl.trans(q), _dot(k, tl.trans(dq))) * scale - tl.load(at_stats + rows)
            ds = _with_added(ds, by_query, by_key, origin + rows, i[None, :], j[:, None], inside, reach)
            u = p * (mask * _dot(v, tl.trans(b)) - tl.load(at_stats + 3 * rows))
            r = p * (mask * h - e) + u * ds
            for_k, for_dk = _dot(u, dq, _dot(r, q, for_k)), _dot(u, q, for_dk)
            for_v, for_dv = _dot(mask * p * ds, b, for_v), _dot(mask * p, b, for_dv)
        else:
            r = p * (mask * h - e)
            for_k = _dot(r, q, for_k)
        if for_added is not None:
            column = _column(i[None, :], j[:, None], reach)
            low, high = _leave(for_added, origin + j, column, inside, r, low, high, reach)
            if DUAL:
                u_low, u_high = _leave(for_added, origin + rows + j, column, inside, u, u_low, u_high, reach)
    store_within(result + wide, for_k * scale, d, HEAD)
    store_within(result + wide + WIDTH, for_v, d, HEAD)
    if DUAL:
        store_within(result + below + wide, for_dk * scale, d, HEAD)
        store_within(result + below + wide + WIDTH, for_dv, d, HEAD)
    if for_added is not None:
        _leave_ends(for_added, origin + j, low, high, reach)
        if DUAL:
            _leave_ends(for_added, origin + rows + j, u_low, u_high, reach)
    if sums is not None:
        sums += tl.program_id(0).to(INDEX) * 3 * WIDTH + WIDTH + c
        store_within(sums, tl.sum(for_k, 0)[None, :] * scale, d, HEAD)
        store_within(sums + WIDTH, tl.sum(for_v, 0)[None, :], d, HEAD)


@triton.jit
def _rotate(
    qkv: tensor, cos: tensor, sin: tensor, rows: tensor,
    WIDTH: constexpr, HALF: constexpr, PADDED: constexpr, INDEX: constexpr, ROWS: constexpr,
) -> None:  # fmt: skip
    """(x, y) becomes (x cos - y sin, y cos + x sin), for the two halves of one head's queries or keys."""
    i, d = tl.program_id(0).to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, PADDED)[None, :]
    at, angle = qkv + i * 3 * WIDTH + tl.program_id(1) * 2 * HALF + d, i % rows * HALF + d
    x, y = load_within(at, d, HALF), load_within(at + HALF, d, HALF)
    along, across = load_within(cos + angle, d, HALF), load_within(sin + angle, d, HALF)
    store_within(at, x * along - y * across, d, HALF)
    store_within(at + HALF, y * along + x * across, d, HALF)


def attend(qkv: Tensor, sight: Sight, added: Added, site: Site) -> tuple[Tensor, Tensor]:
    out = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
    stats = qkv.new_empty(sight.heads, 4, site.rows, dtype=torch.float32)
    shared = _arguments(qkv, sight, added, site)
    _attend[site.rows // shared["BLOCK"], sight.heads](qkv, out, stats, **shared)
    return out, stats


def attend_back(
    adjoint: Tensor, qkv: Tensor, out: Tensor, stats: Tensor, sight: Sight, added: Added, site: Site,
    learns: bool,
) -> tuple[Tensor, Tensor | None, Added]:  # fmt: skip
    shared, result = _arguments(qkv, sight, added, site), torch.empty_like(qkv)
    grid = site.rows // shared["BLOCK"], sight.heads
    sums = stats.new_empty(grid[0], qkv.shape[1]) if learns else None
    for_added = Added(*(None if each is None else torch.zeros_like(each) for each in added))
    _attend_queries[grid](qkv, out, adjoint, result, sums, for_added.by_query, stats, **shared)
    _attend_keys[grid](qkv, adjoint, result, sums, for_added.by_key, stats, **shared)
    return result, None if sums is None else sums.sum(0), for_added


def rotate(qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (rows, half), width, blocks = cos.shape, qkv.shape[1] // 3, BLOCKS["rotate"]
    _rotate[len(qkv) // blocks["ROWS"], width // half](
        qkv, cos, sin, rows, WIDTH=width, HALF=half, PADDED=triton.next_power_of_2(half),
        **launching(qkv), **blocks,
    )  # fmt: skip
    return qkv


def _arguments(qkv: Tensor, sight: Sight, added: Added, site: Site) -> dict[str, Any]:
    width = qkv.shape[1] // 3
    padded = max(triton.next_power_of_2(width // sight.heads), 16)
    is_large = padded * qkv.element_size() > _TUNED_HEAD_BYTES
    blocks = BLOCKS[
        "large" if is_large else "added" if added.reach else "wide" if sight.is_wide else "narrow"
    ]
    return {
        **added._asdict(),
        **{"first": sight.first, "last": sight.last, "reach": added.reach, "scale": sight.scale},
        **{"WIDTH": width, "HEAD": width // sight.heads, "PADDED": padded, "DUAL": len(qkv) > site.rows},
        **at_site(site, qkv, *added),
        **blocks,
    }
