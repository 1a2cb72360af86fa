"""The RSM route, for batches with fewer rows than columns: there an RSM is smaller than the moments."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from simreg_kernels.measures import ROUNDING_STEPS, Measure
from simreg_kernels.torch_backend.products import Sums, joint_scale, lower_gram, mirror, row_pull
from simreg_kernels.torch_backend.rows import Side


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
        if measure is not Measure.PLAIN_CKA:
            offset = row_pull(radius, joint_scale(sides), count, measure)
            offset -= offset.mean(dim=1, keepdim=True)
            if measure.drops_diagonal:
                offset.add_(spread, alpha=0.5 / (count * (count - 1)))
            both.add_(offset.unsqueeze(1)).add_(offset.unsqueeze(2))
        if measure.drops_diagonal:
            radius.zero_()

        rounding = ROUNDING_STEPS * torch.finfo(both.dtype).eps
        self.sums = Sums(
            cross=torch.mul(*self.rsms).sum().item(),
            own=torch.linalg.vector_norm(both, dim=2).square_().sum(dim=1).tolist(),
            noise=[count * (rounding * length) ** 2 for length in lengths],
            spread=[total for (total,) in spread.tolist()],
        )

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
