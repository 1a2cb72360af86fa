"""The measures from d × d moments, differentiated by autograd."""

import torch
from torch import Tensor

from simreg_kernels.measures import Measure


def similarity(z: Tensor, h: Tensor, mask: Tensor | None, measure: Measure) -> Tensor:
    if mask is not None:
        z, h = z[mask], h[mask]
    dtype = torch.promote_types(torch.promote_types(z.dtype, h.dtype), torch.float32)
    z, h, n = z.to(dtype), h.to(dtype), len(z)
    if n < measure.min_rows:
        return (z * 0).sum() + (h * 0).sum()

    def side(x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        peak = x.detach().abs().amax(dim=1 if measure.unit_rows else (0, 1), keepdim=True)
        x = x * torch.where(peak == 0, 0.0, 1 / peak)
        if measure.unit_rows:
            x = x * (x.square().sum(dim=1, keepdim=True) + (peak == 0)).rsqrt()
        mean = x.mean(dim=0)
        c = x - mean
        a = c @ mean * measure.unit_rows
        return c, a, 2 * a + c.square().sum(dim=1), mean

    def inner(p: tuple[Tensor, ...], q: tuple[Tensor, ...]) -> Tensor:
        s = (p[0].T @ q[0]).square().sum() + 2 * n * (p[1] @ q[1])
        if measure is Measure.PEARSON:
            return s - p[2] @ q[2] - p[2].sum() * q[2].sum() / (n * (n - 1))
        if measure is Measure.UNBIASED_CKA:
            return s - n / (n - 2) * (p[2] @ q[2]) + p[2].sum() * q[2].sum() / ((n - 1) * (n - 2))
        return s

    p, q = side(z), side(h)
    zz, hh = inner(p, p), inner(q, q)
    noise = 16 * torch.finfo(dtype).eps
    if any(s <= noise * (x[2] @ x[2]) or x[0].abs().max() <= noise for s, x in ((zz, p), (hh, q))):
        return (z * 0).sum() + (h * 0).sum()
    if measure is Measure.FROBENIUS:
        zz, hh = zz + (n * (p[3] @ p[3])) ** 2, hh + (n * (q[3] @ q[3])) ** 2
    cosine = inner(p, q) / (zz.sqrt() * hh.sqrt())
    return cosine.abs() if measure.unit_rows else cosine
