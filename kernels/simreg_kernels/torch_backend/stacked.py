"""The RSM route for all layers at once, where rows are so few that calls cost more than arithmetic.

Forward.   As in `tiles.py`, whose letters these are.
Backward.  grad[i] = 2 upstream scale[i] ((factor c)[i] − along[i] (c[i] + mean))
           along[i] = Σⱼ factor[i, j] c[j]·(c[i] + mean) for cosines, else 0

That is one product with c and the mean, so the state holds both its operands. Fresh memory costs as much as
the arithmetic here, so the rows are centred in the state itself.
Anything irregular, such as a zero row or no variance, is left to the route that takes one layer at a time.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from simreg_kernels.backends import Options, at_most
from simreg_kernels.torch_backend.algebra import Outcome, Variation, classify, cross_weight, rounding
from simreg_kernels.torch_backend.rows import squares_fit
from simreg_kernels.torch_backend.tiles import centre_rsms

_MOST_ROWS = 128


def state_size(layers: int, count: int, widths: Sequence[int], options: Options) -> int:
    """For all layers: each gradient's centred rows and factors."""
    size = layers * (count + 1) * sum(widths[side] + count for side in options.grad_sides)
    return int(layers > 1) * at_most(count, _MOST_ROWS) * size


def forward(
    zs: Sequence[Tensor], hs: Sequence[Tensor], options: Options, state: Tensor
) -> list[float] | None:
    """The values, or None for layers that this route does not take."""
    layers, count, measure = len(zs), len(zs[0]), options.measure
    # One layer gains nothing, and a GPU would be kept waiting.
    if layers == 1 or not zs[0].is_cpu or options.route == "moments":
        return None
    if not measure.min_rows <= count <= _MOST_ROWS:
        return None
    grams, norms = state.new_empty(2, layers, count, count), state.new_empty(2, layers, count, 1)
    kept, mean_norms = _parts(state, zs, hs, options), state.new_empty(2, layers)
    # A side without a gradient goes first, and borrows the other's room.
    for side in sorted((0, 1), key=kept.__contains__):
        xs = (zs, hs)[side]
        size = layers * (count + 1) * xs[0].shape[1]
        room = (
            kept[side][0] if side in kept else state[:size] if size <= len(state) else state.new_empty(size)
        )
        _centre(
            xs,
            room.view(layers, count + 1, -1),
            grams[side],
            norms[side],
            mean_norms[side],
            measure.unit_rows,
        )
    if not squares_fit(norms):
        return None
    # From here on the matrices are small, and float64 spares them any scaling.
    precision, grams = grams.dtype, grams.double()
    rsms = grams.clone()
    centre_rsms(rsms, False, measure)

    values, weights = [], []
    for cross, variations in _sums(grams, rsms, mean_norms):
        if classify(cross, variations, precision) is not Outcome.REGULAR:
            return None
        beta = cross_weight(cross, variations, measure)
        values.append(value := beta * cross)
        weights.append(
            [(-value / each.squared_norm(measure), beta, each.kept_mean(measure)) for each in variations]
        )

    for side, (_, factors) in kept.items():
        alpha, beta, kept_mean = grams.new_tensor([each[side] for each in weights]).T[..., None, None]
        factor = torch.addcmul(rsms[side] * alpha, rsms[1 - side], beta)
        if measure.unit_rows:
            factors.copy_(_through_norms(factor, alpha * kept_mean, grams[side], norms[side]))
        else:
            factors.copy_(torch.nn.functional.pad(factor, (0, 1)))
    return values


def backward(
    upstream: Tensor,
    zs: Sequence[Tensor],
    hs: Sequence[Tensor],
    options: Options,
    state: Tensor,
    grads: Sequence[Sequence[Tensor]],
) -> None:
    for (rows, factors), by_layer in zip(_parts(state, zs, hs, options).values(), grads, strict=True):
        for grad, own_rows, factor in zip(
            by_layer, rows, factors * (2 * upstream[:, None, None]), strict=True
        ):
            grad.copy_(
                torch.mm(factor, own_rows, out=grad if grad.dtype == rows.dtype else rows.new_empty(0))
            )


def _parts(
    state: Tensor, zs: Sequence[Tensor], hs: Sequence[Tensor], options: Options
) -> dict[int, tuple[Tensor, Tensor]]:
    layers, count = len(zs), len(zs[0])
    sizes = [
        layers * (count + 1) * n for side in options.grad_sides for n in ((zs, hs)[side][0].shape[1], count)
    ]
    parts = iter(state.split_with_sizes(sizes))
    return {
        side: (next(parts).view(layers, count + 1, -1), next(parts).view(layers, count, -1))
        for side in options.grad_sides
    }


def _centre(
    layers: Sequence[Tensor], out: Tensor, grams: Tensor, norms: Tensor, mean_norms: Tensor, unit_rows: bool
) -> None:
    """`out` gets each layer's centred rows, then their mean as one row more."""
    rows, mean = out.split_with_sizes([count := len(layers[0]), 1], dim=1)
    for target, layer in zip(rows, layers, strict=True):
        target.copy_(layer)
    torch.linalg.vector_norm(rows, dim=2, keepdim=True, out=norms)
    scales = norms.reciprocal() if unit_rows else torch.ones_like(norms)
    mean.copy_(torch.bmm(scales.mT, rows, out=mean.new_empty(mean.shape)).div_(count))
    torch.linalg.vector_norm(mean, dim=(1, 2), out=mean_norms)
    torch.addcmul(mean.neg(), rows, scales, out=rows)
    torch.bmm(rows, rows.mT, out=grams)


def _sums(grams: Tensor, rsms: Tensor, means: Tensor) -> Iterator[tuple[float, list[Variation]]]:
    """For each layer, the inner product of its two RSMs and how much each varies, in one read."""
    count, sq_norm, flat = grams.shape[2], grams.diagonal(dim1=2, dim2=3), rsms.flatten(2)
    crosses = (flat[0] * flat[1]).sum(1).expand(2, -1)
    noise = count * rounding(means.dtype) ** 2
    sums = torch.stack([flat.norm(dim=2), sq_norm.norm(dim=2), sq_norm.sum(2), means, crosses])
    for by_side in sums.permute(2, 1, 0).tolist():
        yield (
            by_side[0][-1],
            [
                Variation(norm**2, noise * length**2, trace, count * mean**2)
                for norm, length, trace, mean, _ in by_side
            ],
        )


def _through_norms(factor: Tensor, mean_term: Tensor, gram: Tensor, norms: Tensor) -> Tensor:
    """For cosines: scale (G − diag(w + along)), with a last column −scale along for the mean."""
    diagonal, sq_norm = factor.diagonal(dim1=1, dim2=2)[..., None], gram.diagonal(dim1=1, dim2=2)
    diagonal -= factor.sum(2, keepdim=True) + mean_term
    along_mean = (sq_norm.mean(1, keepdim=True) - sq_norm).mul_(0.5)
    along = (factor * (gram + along_mean[:, None])).sum(2, keepdim=True)
    diagonal -= along
    return torch.cat([factor, along.neg_()], dim=2).div_(norms)
