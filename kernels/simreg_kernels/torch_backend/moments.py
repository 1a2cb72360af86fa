"""The moment route: sums over rows of d × d products, in time linear in the rows."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from simreg_kernels.measures import ROUNDING_STEPS, Measure
from simreg_kernels.torch_backend.products import Sums, joint_scale, lower_gram, mirror, row_pull
from simreg_kernels.torch_backend.rows import Side, chunks


class Moments:
    """The second moments of the centred rows of z and h, set side by side."""

    def __init__(self, sides: Sequence[Side], measure: Measure) -> None:
        z, h = sides
        count, joint_width = z.count, z.width + h.width
        self.columns = (slice(0, z.width), slice(z.width, joint_width))
        self.moments = z.mean.new_empty(joint_width, joint_width)
        scale = joint_scale(sides)
        radius = torch.empty_like(scale)
        weights = scale.new_ones(3, count)  # The pull of z, the pull of h, and 1.
        weighted = scale.new_zeros(3, joint_width)
        for span, joint in _joint_chunks(sides):
            lower_gram(self.moments, joint.T, accumulate=span.start > 0)
            for index, columns in enumerate(self.columns):
                torch.linalg.vector_norm(joint[:, columns], dim=1, out=radius[index, span]).square_()
            weights[:2, span] = row_pull(radius[:, span], scale[:, span], count, measure)
            weighted.addmm_(weights[:, span], joint)
        mirror(self.moments)

        mean_pull = weights[:2].mean(dim=1, keepdim=True)
        pull = weights[:2] - mean_pull
        spread = radius.sum(dim=1, keepdim=True)
        # Centred rows sum to zero only up to rounding, which the mean pull would magnify.
        self.pulled = weighted[:2] - mean_pull * weighted[2]
        self.diagonal = count * pull + spread * (measure.drops_diagonal / (count - 1))

        by_row = torch.stack([torch.linalg.vector_norm(self.moments[:, c], dim=1) for c in self.columns])
        squares = torch.stack([by_row[:, c].square().sum(dim=1) for c in self.columns])
        inner = squares + 2 * count * _pair_sums(pull)
        if measure.drops_diagonal:
            inner -= _pair_sums(radius + 2 * pull) + spread * spread.T / (count * (count - 1))
        (zz, zh), (_, hh) = inner.tolist()
        rounding = ROUNDING_STEPS * torch.finfo(scale.dtype).eps
        noise = [rounding * square for square in squares.diagonal().tolist()]
        self.sums = Sums(cross=zh, own=(zz, hh), noise=noise, spread=spread.flatten().tolist())

    @staticmethod
    def factor_size(count: int, width: int, joint_width: int) -> int:
        return joint_width * width + width + count

    def write_factor(self, out: Tensor, side: int, own: float, other: float, level: float) -> None:
        """A matrix, a bias and a weight per row, which turn centred rows into their gradient."""
        columns, others = self.columns[side], self.columns[1 - side]
        matrix, bias, diagonal = _unpack(out, columns.stop - columns.start, self.moments.shape[0])
        torch.mul(self.moments[columns, columns], own, out=matrix[columns])
        torch.mul(self.moments[others, columns], other, out=matrix[others])
        torch.add(own * self.pulled[side, columns], self.pulled[1 - side, columns], alpha=other, out=bias)
        torch.add(own * (self.diagonal[side] + level), self.diagonal[1 - side], alpha=other, out=diagonal)

    @staticmethod
    def gradient(
        sides: Sequence[Side], side: int, factor: Tensor, out: Tensor | None
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yields a span, its centred rows and their gradient, which lies in `out` if that is given."""
        widths = [each.width for each in sides]
        matrix, bias, diagonal = _unpack(factor, widths[side], sum(widths))
        for span, joint in _joint_chunks(sides):
            centred = joint.split(widths, dim=1)[side]
            grad = torch.addcmul(
                bias, centred, diagonal[span, None], value=-1, out=None if out is None else out[span]
            )
            yield span, centred, grad.addmm_(joint, matrix)


def _joint_chunks(sides: Sequence[Side]) -> Iterator[tuple[slice, Tensor]]:
    """Centred rows of z and h side by side, in one buffer that the next chunk overwrites."""
    widths = [side.width for side in sides]
    spans = chunks(sides[0].count, sum(widths))
    buffer = sides[0].mean.new_empty(spans[0].stop, sum(widths))
    for span in spans:
        joint = buffer[: span.stop - span.start]
        for side, part in zip(sides, joint.split(widths, dim=1), strict=True):
            side.centred(span, out=part)
        yield span, joint


def _unpack(factor: Tensor, width: int, joint_width: int) -> tuple[Tensor, Tensor, Tensor]:
    matrix, bias, diagonal = factor.tensor_split([joint_width * width, (joint_width + 1) * width])
    return matrix.view(joint_width, width), bias, diagonal


def _pair_sums(terms: Tensor) -> Tensor:
    """`terms @ terms.T`, added pairwise so that the error does not grow with the rows."""
    return (terms[:, None] * terms).sum(dim=2)
