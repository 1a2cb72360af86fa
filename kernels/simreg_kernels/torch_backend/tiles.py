"""The RSM route, for batches with fewer rows than columns: there an RSM is smaller than the moments."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from simreg_kernels.measures import Measure
from simreg_kernels.torch_backend.algebra import Variation, pull_rate, rounding
from simreg_kernels.torch_backend.products import lower_gram, mirror
from simreg_kernels.torch_backend.rows import Side


def centre_rsms(grams: Tensor, is_zero: Tensor | bool, measure: Measure) -> None:
    """Turns the Gram matrices (..., n, n) of centred rows into the measure's centred RSMs, in place."""
    count, radius = grams.shape[-1], grams.diagonal(dim1=-2, dim2=-1)
    if measure is not Measure.PLAIN_CKA:
        offset = (radius + is_zero).mul_(pull_rate(count, measure))
        offset -= offset.mean(dim=-1, keepdim=True)
        if measure.drops_diagonal:
            offset.add_(radius.sum(dim=-1, keepdim=True), alpha=0.5 / (count * (count - 1)))
        grams.add_(offset.unsqueeze(-2)).add_(offset.unsqueeze(-1))
    if measure.drops_diagonal:
        radius.zero_()


class Tiles:
    """Both centred RSMs."""

    def __init__(self, sides: Sequence[Side], measure: Measure) -> None:
        count = sides[0].count
        self.measure = measure
        both = sides[0].mean.new_empty(2, count, count)
        self.rsms = both.unbind()
        for rsm, side in zip(self.rsms, sides, strict=True):
            lower_gram(rsm, side.centred(slice(0, count)))
            mirror(rsm)

        radius = both.diagonal(dim1=1, dim2=2)
        spread = radius.sum(dim=1, keepdim=True)
        lengths = torch.linalg.vector_norm(radius, dim=1).tolist()
        centre_rsms(both, torch.cat([side.scale for side in sides]).view(2, count) == 0, measure)

        self.cross = torch.mul(*self.rsms).sum().item()
        inners = torch.linalg.vector_norm(both, dim=2).square_().sum(dim=1).tolist()
        self.variations = [
            Variation(inner, count * (rounding(both.dtype) * length) ** 2, total, side.level(count))
            for side, inner, length, (total,) in zip(sides, inners, lengths, spread.tolist(), strict=True)
        ]

    @staticmethod
    def factor_size(count: int, width: int, joint_width: int) -> int:
        return count * count

    def write_factor(self, out: Tensor, side: int, own: float, other: float, level: float) -> None:
        """The matrix that turns centred rows into their gradient: `own` and `other` weigh the RSMs."""
        factor = torch.mul(self.rsms[side], own, out=out.view_as(self.rsms[side]))
        factor.add_(self.rsms[1 - side], alpha=other)
        if self.measure.unit_rows:
            factor.diagonal().sub_(factor.sum(dim=1)).sub_(own * level)

    @staticmethod
    def gradient(
        sides: Sequence[Side], side: int, factor: Tensor, out: Tensor | None
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yields a span, its centred rows and their gradient, which lies in `out` if that is given."""
        count = sides[side].count
        centred = sides[side].centred(slice(0, count))
        yield slice(0, count), centred, torch.mm(factor.view(count, count), centred, out=out)
