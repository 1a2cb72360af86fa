"""The RSM route for all layers at once, where rows are so few that calls cost more than arithmetic.

With c the centred rows, μ their mean, s the rows' scales and F the factor of `Tiles`, a side's gradient is
2s(Fc − t(c + μ)). For cosines tᵢ = Σⱼ Fᵢⱼ cⱼ·(cᵢ + μ) is its part along row i, and otherwise 0. That is
one product with c and μ, so the forward pass forms it, and the backward only weighs it. Anything irregular,
such as a zero row or no variance, is left to the route that takes one layer at a time.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from simreg_kernels.job import Job, at_most
from simreg_kernels.torch_backend.algebra import Outcome, Variation, classify, rounding, slope
from simreg_kernels.torch_backend.rows import squares_fit
from simreg_kernels.torch_backend.tiles import centre_rsms

_MOST_ROWS = 128


def state_size(layers: int, count: int, widths: Sequence[int], job: Job) -> int:
    """An `Outcome`, then each side's gradient."""
    size = 1 + count * sum(widths[side] for side in job.grad_sides)
    return (layers > 1 and bool(job.grad_sides)) * at_most(count, _MOST_ROWS) * size


def forward(
    zs: Sequence[Tensor], hs: Sequence[Tensor], job: Job, states: Sequence[Tensor]
) -> list[float] | None:
    """The values, or None for layers that this route does not take."""
    layers, count, measure = len(zs), len(zs[0]), job.measure
    # One layer gains nothing, and MPS has no float64.
    if layers == 1 or zs[0].is_mps or job.route == "moments" or not measure.min_rows <= count <= _MOST_ROWS:
        return None
    grams, norms = states[0].new_empty(2, layers, count, count), states[0].new_empty(2, layers, count, 1)
    sides = [_centre(*each, measure.unit_rows) for each in zip((zs, hs), grams, norms, strict=True)]
    if not squares_fit(norms):
        return None
    # From here on the matrices are small, and float64 spares them any scaling.
    precision, grams = grams.dtype, grams.double()
    centre_rsms(rsms := grams.clone(), False, measure)

    values, weights = [], []
    for cross, variations in _sums(grams, rsms, sides):
        if classify(cross, variations, precision) is not Outcome.REGULAR:
            return None
        rate = slope(cross, variations, measure)
        values.append(value := rate * cross)
        weights.append(
            [(-value / each.squared_norm(measure), rate, each.kept_level(measure)) for each in variations]
        )

    start = 1
    for side in job.grad_sides:
        own, other, level = grams.new_tensor([each[side] for each in weights]).T[..., None, None]
        factor = torch.addcmul(rsms[side] * own, rsms[1 - side], other)
        factor = (
            _through_norms(factor, own * level, grams[side], norms[side]) if measure.unit_rows else factor
        )
        rows = sides[side][:, : factor.shape[2]]
        end = start + count * rows.shape[2]
        for state, matrix, own_rows in zip(states, factor.to(precision), rows, strict=True):
            torch.mm(matrix, own_rows, out=state[start:end].view(count, -1))
        start = end
    for state in states if job.grad_sides else ():
        state[0] = Outcome.HOLDS_GRADIENT
        state[start:] = 0
    return values


def backward(weight: float, state: Tensor, grads: Sequence[Tensor]) -> None:
    start = 1
    for grad in grads:
        torch.mul(state[start : start + grad.numel()].view_as(grad), 2 * weight, out=grad)
        start += grad.numel()


def _centre(layers: Sequence[Tensor], grams: Tensor, norms: Tensor, unit_rows: bool) -> Tensor:
    """Each layer's centred rows, then their mean as one row more. Fills in `grams` and `norms`."""
    count, width = layers[0].shape
    both = grams.new_empty(len(layers), count + 1, width)
    rows, mean = both.split([count, 1], dim=1)
    for target, layer in zip(rows, layers, strict=True):
        target.copy_(layer)
    torch.linalg.vector_norm(rows, dim=2, keepdim=True, out=norms)
    scales = norms.reciprocal() if unit_rows else torch.ones_like(norms)
    mean.copy_(torch.bmm(scales.mT, rows, out=mean.new_empty(mean.shape)).div_(count))
    torch.addcmul(mean.neg(), rows, scales, out=rows)
    torch.bmm(rows, rows.mT, out=grams)
    return both


def _sums(grams: Tensor, rsms: Tensor, sides: Sequence[Tensor]) -> Iterator[tuple[float, list[Variation]]]:
    """For each layer, the inner product of its two RSMs and how much each varies, in one read."""
    count, radius, flat = grams.shape[2], grams.diagonal(dim1=2, dim2=3), rsms.flatten(2)
    means = torch.stack([torch.linalg.vector_norm(rows[:, count], dim=1) for rows in sides])
    crosses = (flat[0] * flat[1]).sum(1).expand(2, -1)
    noise = count * rounding(means.dtype) ** 2
    sums = torch.stack([flat.norm(dim=2), radius.norm(dim=2), radius.sum(2), means, crosses])
    for by_side in sums.permute(2, 1, 0).tolist():
        yield (
            by_side[0][-1],
            [
                Variation(norm**2, noise * length**2, spread, count * mean**2)
                for norm, length, spread, mean, _ in by_side
            ],
        )


def _through_norms(factor: Tensor, level: Tensor, gram: Tensor, norms: Tensor) -> Tensor:
    """For cosines: s(F − t), with a last column −st for the mean. It completes F's diagonal first."""
    diagonal, radius = factor.diagonal(dim1=1, dim2=2)[..., None], gram.diagonal(dim1=1, dim2=2)
    diagonal -= factor.sum(2, keepdim=True) + level
    along_mean = (radius.mean(1, keepdim=True) - radius).mul_(0.5)
    along = (factor * (gram + along_mean[:, None])).sum(2, keepdim=True)
    diagonal -= along
    return torch.cat([factor, along.neg_()], dim=2).div_(norms)
