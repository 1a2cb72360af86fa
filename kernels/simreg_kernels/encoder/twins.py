"""The kernels' twins in torch, for any device and for float64.

Each forward pass reads as its kernel's formulas do. The backward passes come from autograd, so they share no
algebra with the kernels'. Attention reads its bounds, and so waits for a GPU.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from simreg_kernels.encoder import SITES_PER_HEAD, Added, Sight, Site

_QUERIES_AT_ONCE = 64
# The hash's constants, as int32.
_GOLDEN, _FIRST, _SECOND = 0x9E3779B9 - 2**32, 0x7FEB352D, 0x846CA68B - 2**32


def dropout_mask(width: int, site: Site) -> Tensor:
    """0 or 1 / (1 - rate) for each row and column, in float32."""
    return _mask(site, slice(0, site.rows), slice(0, width))[0]


def attend(qkv: Tensor, sight: Sight, added: Added, site: Site) -> tuple[Tensor, Tensor]:
    """The output, and the statistics that `attend_back` wants. `qkv` holds all three side by side."""
    out = qkv.new_empty(len(qkv) // site.rows, site.rows, qkv.shape[1] // 3)
    for i, j in _blocks(sight):
        out[:, i] = _attention(sight, site, i, j, *_pieces(qkv, added, site, i, j))
    return out.flatten(0, 1), qkv.new_empty(0)


def attend_back(
    adjoint: Tensor, qkv: Tensor, out: Tensor, stats: Tensor, sight: Sight, added: Added, site: Site,
    learns: bool,
) -> tuple[Tensor, Tensor | None, Added]:  # fmt: skip
    """The adjoints of `qkv`, of its bias if the layer `learns`, and of `added`."""
    result = torch.zeros_like(_precise(qkv))
    for_added = Added(*(None if each is None else torch.zeros_like(each) for each in added))
    for i, j in _blocks(sight):
        block, inputs = partial(_attention, sight, site, i, j), _pieces(qkv, added, site, i, j)
        found = _adjoints(block, inputs, _halves(adjoint, site)[:, i])
        for into, each in zip(_pieces(result, for_added, site, i, j), found, strict=True):
            if into is not None:
                into += each
    return result.to(qkv.dtype), result[: site.rows].sum(0) if learns else None, for_added


def rotate(qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turns the queries and keys in place. `cos` and `sin` have a column for each pair in a head."""
    pairs = qkv.view(-1, len(cos), 3, qkv.shape[1] // (6 * cos.shape[1]), 2, cos.shape[1])[:, :, :2]
    (x, y), cos, sin = pairs.unbind(4), cos[:, None, None], sin[:, None, None]
    pairs.copy_(torch.stack([x * cos - y * sin, y * cos + x * sin], 4))
    return qkv


def normalize(
    y: Tensor | None, residual: Tensor, vectors: Tensor, eps: float | None, dtype: torch.dtype, site: Site
) -> tuple[Tensor, Tensor]:
    """The sum s in the residual's dtype, and its normalization in `dtype`, or without `eps` s again.

    `vectors` holds the bias, γ and β in float32.
    """
    s = _precise(residual) if y is None else residual + _branch(_precise(y), vectors.chunk(3)[0], site)
    summed = s.to(residual.dtype)
    return summed, summed if eps is None else _normalization(eps, site, s, vectors).to(dtype)


def normalize_back(
    adjoint: Tensor, carried: Tensor | None, summed: Tensor, vectors: Tensor, eps: float | None,
    y_dtype: torch.dtype | None, site: Site, learns: bool,
) -> tuple[Tensor, Any, Tensor | None]:  # fmt: skip
    """The adjoints of the residual, of y if there is one, and of `vectors` if the layer `learns`.

    `adjoint` is that of the second result of `normalize`. With `eps`, the first may have one too, `carried`.
    """
    for_s, for_vectors = _precise(adjoint), torch.zeros_like(vectors)
    if eps is not None:
        for_s, for_vectors = _adjoints(partial(_normalization, eps, site), [summed, vectors], adjoint)
    if carried is not None:
        for_s = for_s + carried
    for_y = _dropped(for_s, site)
    for_vectors[: for_y.shape[1]] = for_y[: site.rows].sum(0)
    for_residual = for_s.to(adjoint.dtype if eps is None else summed.dtype)
    return for_residual, y_dtype and for_y.to(y_dtype, copy=True), for_vectors if learns else None


def activate(y: Tensor, bias: Tensor, is_gated: bool, site: Site) -> Tensor:
    return _activation(is_gated, site, _precise(y), bias).to(y.dtype)


def activate_back(
    adjoint: Tensor, y: Tensor, bias: Tensor, is_gated: bool, site: Site, learns: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The adjoint of y. If the layer `learns`, also that of the bias, and the forward's output again."""
    for_y, for_bias = _adjoints(partial(_activation, is_gated, site), [y, bias], adjoint)
    return for_y.to(y.dtype), *((for_bias, activate(y, bias, is_gated, site)) if learns else (None, None))


def _attention(
    sight: Sight, site: Site, i: slice, j: slice, q: Tensor, k: Tensor, v: Tensor, *added: Tensor | None
) -> Tensor:
    """The queries `i` on the keys `j`. The first dimension of each tensor holds values and tangents."""
    q, k, v = (_precise(each).unflatten(2, (sight.heads, -1)).transpose(1, 2) for each in (q, k, v))
    rows, columns = (torch.arange(each.start, each.stop, device=q.device) for each in (i, j))
    s = sight.scale * _product(q, k.mT)
    for table, by_key in zip(added, (False, True), strict=True):
        if table is not None:
            distance = (table.shape[3] // 2 + rows[:, None] - columns).clamp(0, table.shape[3] - 1)
            index = distance.expand(s.shape)
            s = s + (table.gather(3, index.mT).mT if by_key else table.gather(3, index))
    inside = (columns >= sight.first[i, None]) & (columns < sight.last[i, None])
    p = s[:1].masked_fill(~inside, -math.inf).softmax(3)
    if len(s) > 1:
        p = torch.cat([p, p * (s[1:] - (p * s[1:]).sum(3, keepdim=True))])
    if site.rate:
        p = p * _mask(site, i, j, sight.heads)
    return _product(p, v).transpose(1, 2).flatten(2)


def _normalization(eps: float, site: Site, s: Tensor, vectors: Tensor) -> Tensor:
    (_, gamma, beta), (s, *tangents) = vectors.chunk(3), _halves(s - s.mean(1, keepdim=True), site)
    rho = (s.square().mean(1, keepdim=True) + eps).rsqrt()
    n = rho * s
    moved = [gamma * rho * (ds - n * (n * ds).mean(1, keepdim=True)) for ds in tangents]
    return torch.cat([gamma * n + beta, *moved])


def _activation(is_gated: bool, site: Site, y: Tensor, bias: Tensor) -> Tensor:
    u, *gates = _halves(_branch(y, bias, site._replace(rate=0)), site).chunk(1 + is_gated, 2)
    g = torch.nn.functional.gelu(u[:1])
    if len(u) > 1:
        cdf, pdf = torch.special.ndtr(u[:1]), (-0.5 * u[:1].square()).exp() / math.sqrt(2 * math.pi)
        g = torch.cat([g, (cdf + u[:1] * pdf) * u[1:]])
    for w in gates:
        g = _product(g, w, torch.mul)
    return _dropped(g.flatten(0, 1), site)


def _product(a: Tensor, b: Tensor, times: Callable[[Tensor, Tensor], Tensor] = torch.matmul) -> Tensor:
    value = times(a[:1], b[:1])
    return value if len(a) == 1 else torch.cat([value, times(a[1:], b[:1]) + times(a[:1], b[1:])])


def _branch(y: Tensor, bias: Tensor, site: Site) -> Tensor:
    values = y[: site.rows] + bias
    return _dropped(torch.cat([values, y[site.rows :]]) if len(y) > site.rows else values, site)


def _dropped(x: Tensor, site: Site) -> Tensor:
    return (_halves(x, site) * dropout_mask(x.shape[1], site)).flatten(0, 1) if site.rate else x


def _mask(site: Site, i: slice, j: slice, heads: int = 1) -> Tensor:
    numbers = partial(torch.arange, dtype=torch.int32, device=site.seed.device)
    base = _mix(site.seed + (site.number + SITES_PER_HEAD * numbers(heads)) * _GOLDEN)[:, None, None]
    drawn = _mix(_mix(base + numbers(i.start, i.stop)[:, None]) + numbers(j.start, j.stop) * _GOLDEN)
    return (_shifted(drawn, 8) >= site.rate * 2**24) * (1 / (1 - site.rate))


def _mix(x: Tensor) -> Tensor:
    x = _shifted(x, 16).bitwise_xor_(x).mul_(_FIRST)
    x = _shifted(x, 15).bitwise_xor_(x).mul_(_SECOND)
    return _shifted(x, 16).bitwise_xor_(x)


def _shifted(x: Tensor, bits: int) -> Tensor:
    """As if unsigned."""
    return (x >> bits).bitwise_and_(2 ** (32 - bits) - 1)


def _blocks(sight: Sight) -> Iterator[tuple[slice, slice]]:
    """Queries, and the keys that they see."""
    first, last = sight.first.tolist(), sight.last.tolist()
    for start in range(0, len(first), _QUERIES_AT_ONCE):
        i = slice(start, min(start + _QUERIES_AT_ONCE, len(first)))
        yield i, slice(min(first[i]), max(last[i]))


def _pieces(qkv: Tensor, added: Added, site: Site, i: slice, j: slice) -> list[Any]:
    """Views of what a block reads."""
    q, k, v = _halves(qkv, site).chunk(3, 2)
    tables = (
        None if table is None else table.unflatten(1, (-1, site.rows)).transpose(0, 1)[:, :, own]
        for table, own in zip(added, (i, j), strict=True)
    )
    return [q[:, i], k[:, j], v[:, j], *tables]


def _adjoints(function: Callable[..., Tensor], inputs: Sequence[Any], adjoint: Tensor) -> list[Any]:
    leaves = [None if each is None else _precise(each).detach().requires_grad_() for each in inputs]
    with torch.enable_grad():
        output = function(*leaves)
    found = iter(torch.autograd.grad(output, [each for each in leaves if each is not None], adjoint))
    return [None if each is None else next(found) for each in leaves]


def _halves(x: Tensor, site: Site) -> Tensor:
    return x.unflatten(0, (-1, site.rows))


def _precise(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
