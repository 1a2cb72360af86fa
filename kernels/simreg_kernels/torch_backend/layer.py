"""One layer's value and gradient, by either route.

The state is one vector: an `_Outcome`, the row scales and means of both sides, then a factor for each side
that needs a gradient.
"""

import math
from collections.abc import Sequence
from enum import IntEnum

import torch
from torch import Tensor

from simreg_kernels.job import Job
from simreg_kernels.measures import ROUNDING_STEPS, Measure
from simreg_kernels.torch_backend.moments import Moments
from simreg_kernels.torch_backend.rows import Side, rows_in, survey
from simreg_kernels.torch_backend.tiles import Tiles

# Float32 moments that stand less than this far above their rounding noise have lost too many digits.
_MIN_SIGNAL = 2e4


class _Outcome(IntEnum):
    FACTORS = 0
    FLAT = 1
    NAN = 2
    NEEDS_FLOAT64 = 3


def tile_limit(joint_width: int) -> int:
    """The row count up to which tiles are faster; `python -m bench.loss.routes` measures it."""
    return max(256, joint_width)


def state_size(count: int, widths: Sequence[int], masked: bool, job: Job) -> int:
    if not job.grad_sides:
        return 0
    limit = tile_limit(sum(widths))
    on_tiles = job.on_tiles(count, limit)
    size = on_tiles * sum(_part_sizes(Tiles, count, widths, job))
    moments = sum(_part_sizes(Moments, count, widths, job))
    if masked and job.route == "auto":
        # Few enough live rows send a long batch down the tile route.
        moments = torch.sym_max(moments, sum(_part_sizes(Tiles, limit, widths, job)))
    return size + (1 - on_tiles) * moments


def forward(pair: Sequence[Tensor], live: Tensor | None, job: Job, state: Tensor) -> float:
    """The value. Fills `state`, whose dtype is the working precision, unless it is empty."""
    count = pair[0].shape[0] if live is None else live.shape[0]
    measure = job.measure
    if count < measure.min_rows:
        finite = all((x if live is None else x[live]).isfinite().all() for x in pair)
        return _without_factors(state, _Outcome.FLAT if finite else _Outcome.NAN)

    sides = [survey(x, live, measure.unit_rows, state.dtype) for x in pair]
    widths = [side.width for side in sides]
    route = _route(count, widths, job)
    products = route(sides, measure)
    cross, own, noise, spread = products.sums
    if not math.isfinite(cross):
        return _without_factors(state, _Outcome.NAN)

    levels = [count * side.mean.dot(side.mean).item() for side in sides]
    rounding = ROUNDING_STEPS * torch.finfo(state.dtype).eps
    if any(spread[i] <= rounding**2 * levels[i] for i in (0, 1)):
        return _without_factors(state, _Outcome.FLAT)
    signal = min(own[i] / noise[i] if noise[i] else 0.0 for i in (0, 1))
    if route is Moments and signal < _MIN_SIGNAL and _can_widen(state):
        # A few rows dominate, so the RSM's diagonal, which the moments must cancel, dwarfs the rest.
        _without_factors(state, _Outcome.NEEDS_FLOAT64)
        no_grad = job._replace(z_grad=False, h_grad=False)
        return forward(pair, live, no_grad, state.new_empty(0, dtype=torch.float64))
    if signal <= 1:
        return _without_factors(state, _Outcome.FLAT)

    if measure is not Measure.FROBENIUS:
        levels = [0.0, 0.0]
    squared_norms = [own[i] + levels[i] ** 2 for i in (0, 1)]
    slope = 1 / (math.sqrt(squared_norms[0]) * math.sqrt(squared_norms[1]))
    if measure.unit_rows and cross < 0:
        slope = -slope
    value = slope * cross

    if job.grad_sides:
        sizes = _part_sizes(route, count, widths, job)
        outcome, scales, means, *factors, unused = state.split_with_sizes([*sizes, len(state) - sum(sizes)])
        outcome.fill_(_Outcome.FACTORS)
        torch.cat([side.scale for side in sides], out=scales.unsqueeze(1))
        torch.cat([side.mean for side in sides], out=means)
        for side, factor in zip(job.grad_sides, factors, strict=True):
            products.write_factor(factor, side, -value / squared_norms[side], slope, levels[side])
        unused.zero_()
    return value


def backward(
    weight: float, pair: Sequence[Tensor], live: Tensor | None, job: Job, state: Tensor
) -> list[Tensor]:
    """`weight` times the value's gradient, for each side in `job.grad_sides`."""
    widths = [x.shape[1] for x in pair]
    count = pair[0].shape[0] if live is None else live.shape[0]
    outcome = state[0].item()
    if outcome == _Outcome.NEEDS_FLOAT64:
        state = state.new_empty(state.shape, dtype=torch.float64)
        forward(pair, live, job, state)
        return backward(weight, pair, live, job, state)

    grads = [pair[side].new_empty(pair[side].shape) for side in job.grad_sides]
    if live is not None or outcome == _Outcome.FLAT:
        for grad in grads:
            grad.zero_()
    if outcome == _Outcome.NAN:
        for grad in grads:
            grad[slice(None) if live is None else live] = math.nan
    if outcome != _Outcome.FACTORS:
        return grads

    route = _route(count, widths, job)
    sizes = _part_sizes(route, count, widths, job)
    _, scales, means, *factors, _ = state.split_with_sizes([*sizes, len(state) - sum(sizes)])
    frames = zip(pair, scales.view(2, count, 1).unbind(), means.split_with_sizes(widths), strict=True)
    sides = [Side(x, live, scale, mean) for x, scale, mean in frames]
    for side, factor, grad in zip(job.grad_sides, factors, grads, strict=True):
        in_place = live is None and grad.dtype == state.dtype
        for span, centred, rows in route.gradient(sides, side, factor, grad if in_place else None):
            if job.measure.unit_rows:
                unit = centred.add_(sides[side].mean)
                rows.addcmul_(unit, (rows * unit).sum(dim=1, keepdim=True), value=-1)
            rows.mul_(rows_in(sides[side].scale, span) * (2 * weight))
            if live is not None:
                grad.index_copy_(0, live[span], rows.to(grad.dtype))
            elif not in_place:
                grad[span] = rows
    return grads


def _route(count: int, widths: Sequence[int], job: Job) -> type[Tiles] | type[Moments]:
    return Tiles if job.on_tiles(count, tile_limit(sum(widths))) else Moments


def _part_sizes(route: type[Tiles] | type[Moments], count: int, widths: Sequence[int], job: Job) -> list[int]:
    factors = [route.factor_size(count, widths[side], sum(widths)) for side in job.grad_sides]
    return [1, 2 * count, sum(widths), *factors]


def _without_factors(state: Tensor, outcome: _Outcome) -> float:
    state.fill_(outcome)
    return math.nan if outcome is _Outcome.NAN else 0.0


def _can_widen(state: Tensor) -> bool:
    return state.dtype != torch.float64 and state.device.type != "mps"
