"""The RSM route, where an RSM is smaller than the moments. The letters are those of `algebra.py`.

Forward.   K is formed whole from c cᵀ, and cross and inner are sums over it.
Backward.  y = factor c        factor = G − diag(w)        w[i] = Σⱼ G[i, j] + alpha kept_mean
           w stands in for the mean, since mean = −c[i] once the part along row i is removed. For CKA it is 0.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from simreg_kernels.measures import Measure
from simreg_kernels.torch_backend.algebra import Variation, effect_rate, rounding
from simreg_kernels.torch_backend.products import lower_gram, mirror
from simreg_kernels.torch_backend.rows import Side


def _centre_rsms(grams: Tensor, is_zero: Tensor, measure: Measure) -> None:
    """Turns the Gram matrices (..., n, n) of centred rows into the measure's centred RSMs, in place."""
    count, sq_norm = grams.shape[-1], grams.diagonal(dim1=-2, dim2=-1)
    if measure is not Measure.PLAIN_CKA:
        effect = (sq_norm + is_zero).mul_(effect_rate(count, measure))
        effect -= effect.mean(dim=-1, keepdim=True)
        if measure.drops_diagonal:
            effect.add_(sq_norm.sum(dim=-1, keepdim=True), alpha=0.5 / (count * (count - 1)))
        grams.add_(effect.unsqueeze(-2)).add_(effect.unsqueeze(-1))
    if measure.drops_diagonal:
        sq_norm.zero_()


class Tiles:
    """Both centred RSMs. Nothing is read from the device but `sums`, by the caller, for `measured`."""

    def __init__(self, sides: Sequence[Side], measure: Measure) -> None:
        count = sides[0].count
        self.sides, self.measure = sides, measure
        both = sides[0].mean.new_empty(2, count, count)
        self.rsms = both.unbind()
        for rsm, side in zip(self.rsms, sides, strict=True):
            lower_gram(rsm, side.centred(slice(0, count)))
            mirror(rsm)

        sq_norm = both.diagonal(dim1=1, dim2=2)
        traces, lengths = sq_norm.sum(dim=1), torch.linalg.vector_norm(sq_norm, dim=1)
        _centre_rsms(both, torch.cat([side.scale for side in sides]).view(2, count) == 0, measure)
        cross = torch.mul(*self.rsms).sum().expand(2)
        inners = torch.linalg.vector_norm(both, dim=2).square_().sum(dim=1)
        mean_traces = torch.stack([side.mean_trace(count) for side in sides])
        self.sums = torch.stack([cross, inners, lengths, traces, mean_traces], dim=1)

    def measured(self, sums: Tensor) -> tuple[float, list[Variation]]:
        """The RSMs' inner product, and how much each varies."""
        by_side, noise = sums.tolist(), self.sides[0].count * rounding(self.rsms[0].dtype) ** 2
        return by_side[0][0], [
            Variation(inner, noise * length**2, trace, mean_trace)
            for _, inner, length, trace, mean_trace in by_side
        ]

    @staticmethod
    def factor_size(count: int, width: int, joint_width: int) -> int:
        return count * count

    def write_factor(self, out: Tensor, side: int, alpha: float, beta: float, kept_mean: float) -> None:
        factor = torch.mul(self.rsms[side], alpha, out=out.view_as(self.rsms[side]))
        factor.add_(self.rsms[1 - side], alpha=beta)
        if self.measure.unit_rows:
            factor.diagonal().sub_(factor.sum(dim=1)).sub_(alpha * kept_mean)

    @staticmethod
    def gradient(
        sides: Sequence[Side], side: int, factor: Tensor, out: Tensor | None
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yields a span, its c and its y, which lies in `out` if that is given."""
        count = sides[side].count
        c = sides[side].centred(slice(0, count))
        yield slice(0, count), c, torch.mm(factor.view(count, count), c, out=out)
