"""The moment route, in time linear in the rows. The letters are those of `algebra.py`.

Forward.   moments = jointᵀ joint, with joint = [c_z c_h]. Its blocks' norms give cross and inner.
Backward.  y[i] = joint[i] matrix + bias − w[i] c_z[i], and likewise for h, where
           matrix = [alpha c_zᵀc_z; beta c_hᵀc_z]        bias = (alpha effect_z + beta effect_h)ᵀ c_z
           w = alpha (row_sums_z + kept_mean) + beta row_sums_h        row_sums = n (effect + 2 shift)
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from simreg_kernels.measures import Measure
from simreg_kernels.peers import Peers, add_up
from simreg_kernels.torch_backend.algebra import (
    ROW_TERMS,
    Variation,
    centred_inner,
    effect_rate,
    moment_variation,
    row_terms,
)
from simreg_kernels.torch_backend.products import lower_gram, lower_panels, mirror
from simreg_kernels.torch_backend.rows import Side, chunks


class Moments:
    """The second moments of the centred rows of z and h, set side by side. It is read as `Tiles` is."""

    def __init__(self, sides: Sequence[Side], measure: Measure, peers: Peers | None = None) -> None:
        z, h = sides
        self.sides, self.measure = sides, measure
        count = z.count if peers is None else peers.count
        self.columns = (slice(0, z.width), slice(z.width, z.width + h.width))
        terms, weighted = self._add_rows(sides)
        # MPS has no float64.
        wide_terms = (terms.cpu() if terms.is_mps else terms).flatten(0, 1).double()
        term_sums = wide_terms @ wide_terms.T
        if peers is not None:
            add_up([*lower_panels(self.moments), weighted], peers.group, terms.device)
            add_up([term_sums], peers.group, terms.device)
        mirror(self.moments)

        by_row = torch.stack([torch.linalg.vector_norm(self.moments[:, s], dim=1) for s in self.columns])
        squares = torch.stack([by_row[:, s].square().sum(dim=1) for s in self.columns])
        mean_traces = torch.stack([side.mean_trace(count) for side in sides])
        term_sums = term_sums.view(2, ROW_TERMS, 2, ROW_TERMS)
        self.sums = torch.cat([each.flatten().to(term_sums) for each in (term_sums, squares, mean_traces)])

        trace, mean_term = term_sums.diagonal(dim1=0, dim2=2)[:2, 2, :, None].to(terms)
        mean_term = mean_term / count
        rate = effect_rate(count, measure)
        # Centred rows sum to zero only up to rounding, which the mean effect would magnify.
        self.biases = rate * (weighted[:, 1] - mean_term * weighted[:, 2])
        self.row_sums = count * rate * (terms[:, 1] - mean_term)
        self.row_sums += trace * (measure.drops_diagonal / (count - 1))

    def measured(self, sums: Tensor) -> tuple[float, list[Variation]]:
        terms = sums[:-6].view(2, ROW_TERMS, 2, ROW_TERMS).transpose(1, 2).tolist()
        *squares, mean_traces = sums[-6:].view(3, 2).tolist()
        return centred_inner(squares[0][1], terms[0][1], self.measure), [
            moment_variation(squares[i][i], terms[i][i], mean_traces[i], self.measure, self.moments.dtype)
            for i in (0, 1)
        ]

    def _add_rows(self, sides: Sequence[Side]) -> tuple[Tensor, Tensor]:
        """Forms the moments. Returns each side's `row_terms`, and the rows summed with those as weights."""
        joint_width, like = self.columns[1].stop, sides[0].mean
        self.moments = like.new_empty(joint_width, joint_width)
        scale = torch.stack([side.scale for side in sides]).squeeze_(2)
        terms = like.new_empty(2, ROW_TERMS, sides[0].count)
        weighted = like.new_zeros(2, ROW_TERMS, joint_width)
        for span, joint in _joint_chunks(sides):
            lower_gram(self.moments, joint.T, accumulate=span.start > 0)
            norms = torch.stack([torch.linalg.vector_norm(joint[:, s], dim=1) for s in self.columns])
            terms[..., span] = row_terms(norms.square_(), scale[:, span])
            weighted.flatten(0, 1).addmm_(terms.flatten(0, 1)[:, span], joint)
        return terms, weighted

    @staticmethod
    def factor_size(count: int, width: int, joint_width: int) -> int:
        return joint_width * width + width + count

    def write_factor(self, out: Tensor, side: int, alpha: float, beta: float, kept_mean: float) -> None:
        columns, others = self.columns[side], self.columns[1 - side]
        matrix, bias, w = _unpack(out, columns.stop - columns.start, self.moments.shape[0])
        torch.mul(self.moments[columns, columns], alpha, out=matrix[columns])
        torch.mul(self.moments[others, columns], beta, out=matrix[others])
        torch.add(alpha * self.biases[side, columns], self.biases[1 - side, columns], alpha=beta, out=bias)
        torch.add(alpha * (self.row_sums[side] + kept_mean), self.row_sums[1 - side], alpha=beta, out=w)

    @staticmethod
    def gradient(
        sides: Sequence[Side], side: int, factor: Tensor, out: Tensor | None
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yields a span, its c and its y, which lies in `out` if that is given."""
        widths = [each.width for each in sides]
        matrix, bias, w = _unpack(factor, widths[side], sum(widths))
        for span, joint in _joint_chunks(sides):
            c = joint.split(widths, dim=1)[side]
            y = torch.addcmul(bias, c, w[span, None], value=-1, out=None if out is None else out[span])
            yield span, c, y.addmm_(joint, matrix)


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
    matrix, bias, w = factor.tensor_split([joint_width * width, (joint_width + 1) * width])
    return matrix.view(joint_width, width), bias, w
