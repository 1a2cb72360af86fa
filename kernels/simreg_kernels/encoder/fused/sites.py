"""What every kernel takes from its site: the dropout mask, and offsets that are wide enough.

M = 1 / (1 - P) where hash(seed, site, row, column) >= P, else 0
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from simreg_kernels.encoder import Site

_MOST_NARROW_ENTRIES = 2**31 - 2**16
BLOCKS = {"ROWS": 8, "COLUMNS": 256, "num_warps": 4}


@triton.jit
def _mix(x: tensor) -> tensor:
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


@triton.jit
def mask_at(seed: tensor, site: tensor, rows: tensor, columns: tensor, P: constexpr) -> tensor:
    """For `rows` and `columns` that broadcast."""
    base = _mix(tl.load(seed).to(tl.uint32) + site.to(tl.uint32) * 0x9E3779B9)
    drawn = _mix(_mix(base + rows.to(tl.uint32)) + columns.to(tl.uint32) * 0x9E3779B9)
    return tl.where((drawn >> 8).to(tl.int32) >= P * 16777216.0, 1 / (1 - P), 0.0)


@triton.jit
def load_within(pointers: tensor, columns: tensor, WIDTH: constexpr) -> tensor:
    """Zero past the width. Where blocks of `columns` tile it exactly, no mask is compiled in."""
    if WIDTH // columns.shape[1] * columns.shape[1] == WIDTH:
        return tl.load(pointers)
    else:
        return tl.load(pointers, columns < WIDTH, 0.0)


@triton.jit
def store_within(pointers: tensor, values: tensor, columns: tensor, WIDTH: constexpr) -> None:
    if WIDTH // columns.shape[1] * columns.shape[1] == WIDTH:
        tl.store(pointers, values)
    else:
        tl.store(pointers, values, columns < WIDTH)


@triton.jit(do_not_specialize=["site", "rows"])
def _draw_mask(
    out: tensor, seed: tensor, site: tensor, rows: tensor,
    WIDTH: constexpr, P: constexpr, INDEX: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    i = tl.program_id(0).to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None]
    c = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tl.store(out + i * WIDTH + c, mask_at(seed, site, i, c, P), (i < rows) & (c < WIDTH))


def dropout_mask(width: int, site: Site) -> Tensor:
    out = site.seed.new_empty(site.rows, width, dtype=torch.float32)
    grid = triton.cdiv(site.rows, BLOCKS["ROWS"]), triton.cdiv(width, BLOCKS["COLUMNS"])
    _draw_mask[grid](out, WIDTH=width, **at_site(site, out), **BLOCKS)
    return out


def at_site(site: Site, *largest: Tensor | None) -> dict[str, Any]:
    place = {"seed": site.seed, "site": site.number, "rows": site.rows, "P": site.rate}
    return place | launching(*largest)


def launching(*largest: Tensor | None) -> dict[str, Any]:
    """Offsets have 32 bits, which take fewer registers, unless one of these tensors is too large for that."""
    is_narrow = all(each is None or each.numel() <= _MOST_NARROW_ENTRIES for each in largest)
    # Triton 3.9 warns unless the choice of fused multiply-add is stated.
    return {"INDEX": tl.int32 if is_narrow else tl.int64, "enable_fp_fusion": True}
