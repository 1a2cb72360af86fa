"""One layer's value and gradient, by either route. `algebra.py` has the forward and its letters.

Backward.  A route gives y, half the value's derivative by the scaled rows. With unit[i] = c[i] + mean:
           grad[i] = 2 upstream scale[i] (y[i] − (y[i]·unit[i]) unit[i]), the last term for cosines only

The state is one vector: an `Outcome`, both sides' scales and means, then a factor for each gradient.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from simreg_kernels.backends import Options, larger
from simreg_kernels.peers import Peers
from simreg_kernels.torch_backend.algebra import Outcome, Variation, classify, cross_weight
from simreg_kernels.torch_backend.moments import Moments
from simreg_kernels.torch_backend.rows import Side, live_count, remove_radial_part, rows_in, scale_and_centre
from simreg_kernels.torch_backend.tiles import Tiles

# Float32 moments that stand less than this far above their rounding noise have lost too many digits.
_MIN_SIGNAL = 2e4


def tile_limit(joint_width: int) -> int:
    """The row count up to which tiles are faster; `python -m bench.loss.routes` measures it."""
    return max(256, joint_width)


def state_size(count: int, widths: Sequence[int], masked: bool, options: Options) -> int:
    if not options.grad_sides:
        return 0
    limit = tile_limit(sum(widths))
    on_tiles = options.on_tiles(count, limit)
    size = on_tiles * sum(_part_sizes(Tiles, count, widths, options))
    moments = sum(_part_sizes(Moments, count, widths, options))
    if masked and options.route == "auto":
        # Few enough live rows send a long batch down the tile route.
        moments = larger(moments, sum(_part_sizes(Tiles, limit, widths, options)))
    return size + (1 - on_tiles) * moments


def forward(
    pairs: Sequence[Sequence[Tensor]], live: Tensor | None, options: Options, states: Sequence[Tensor]
) -> list[float]:
    """Each layer's value. Fills the `states`, whose dtype is the working precision, unless they are empty."""
    no_grad = options._replace(z_grad=False, h_grad=False)
    return [
        forward([pair], live, no_grad, [state.new_empty(0, dtype=torch.float64)])[0]
        if value is None
        else value
        for pair, state, value in zip(pairs, states, attempt(pairs, live, options, states), strict=True)
    ]


def attempt(
    pairs: Sequence[Sequence[Tensor]],
    live: Tensor | None,
    options: Options,
    states: Sequence[Tensor],
    peers: Peers | None = None,
) -> list[float | None]:
    """As `forward`, but None where the rows need float64. With `peers`, their rows count too."""
    if peers is None and live_count(pairs[0][0], live) < options.measure.min_rows:
        finite = (all((x if live is None else x[live]).isfinite().all() for x in pair) for pair in pairs)
        outcomes = (Outcome.FLAT if each else Outcome.NAN for each in finite)
        return list(map(_without_factors, states, outcomes))
    products = (_products(pair, live, options, states[0].dtype, peers) for pair in pairs)
    if pairs[0][0].is_cpu:
        # One layer at a time stays in the cache.
        return [_value(each, each.sums, options, state) for each, state in zip(products, states, strict=True)]
    queued = list(products)
    sums = torch.stack([each.sums for each in queued]).cpu()
    return [
        _value(each, read, options, state) for each, read, state in zip(queued, sums, states, strict=True)
    ]


def _products(
    pair: Sequence[Tensor], live: Tensor | None, options: Options, precision: torch.dtype, peers: Peers | None
) -> Tiles | Moments:
    measure = options.measure
    sides = [scale_and_centre(x, live, measure.unit_rows, precision, peers) for x in pair]
    if _route(sides[0].count, [side.width for side in sides], options) is Tiles:
        return Tiles(sides, measure)
    return Moments(sides, measure, peers)


def _value(products: Tiles | Moments, sums: Tensor, options: Options, state: Tensor) -> float | None:
    """From a route's products, and their `sums` on the host, to the state and the value, if it is precise."""
    (cross, variations), sides, measure = products.measured(sums), products.sides, options.measure
    if isinstance(products, Moments) and _needs_float64(variations, state):
        return _without_factors(state, Outcome.NEEDS_FLOAT64)
    outcome = classify(cross, variations, state.dtype)
    if outcome is not Outcome.REGULAR:
        return _without_factors(state, outcome)

    beta = cross_weight(cross, variations, measure)
    value = beta * cross
    if options.grad_sides:
        sizes = _part_sizes(type(products), sides[0].count, [side.width for side in sides], options)
        _, scales, means, *factors, unused = state.split_with_sizes([*sizes, state.numel() - sum(sizes)])
        _mark(state, outcome)
        torch.cat([side.scale for side in sides], out=scales.unsqueeze(1))
        torch.cat([side.mean for side in sides], out=means)
        for side, factor in zip(options.grad_sides, factors, strict=True):
            alpha = -value / variations[side].squared_norm(measure)
            products.write_factor(factor, side, alpha, beta, variations[side].kept_mean(measure))
        if unused.numel():
            unused.zero_()
    return value


def _mark(state: Tensor, outcome: Outcome) -> None:
    """Also on the host, so that the backward pass need not wait for the device."""
    state[:1].fill_(outcome)
    vars(state)["outcome"] = outcome


def _outcome_of(state: Tensor) -> Outcome:
    """A state that was copied on its way, as offloading does, has only its first number to say."""
    known = vars(state).get("outcome")
    return Outcome(int(state[0])) if known is None else known


def backward(
    upstream: Tensor,
    pair: Sequence[Tensor],
    live: Tensor | None,
    options: Options,
    state: Tensor,
    grads: Sequence[Tensor],
) -> None:
    """Writes `upstream` times the value's gradient to `grads`, one for each side in `options.grad_sides`."""
    outcome = _outcome_of(state)
    widths = [x.shape[1] for x in pair]
    count = live_count(pair[0], live)
    if outcome == Outcome.NEEDS_FLOAT64:
        state = state.new_empty(state.shape, dtype=torch.float64)
        forward([pair], live, options, [state])
        outcome = _outcome_of(state)

    if live is not None or outcome == Outcome.FLAT:
        for grad in grads:
            grad.zero_()
    if outcome == Outcome.NAN:
        for grad in grads:
            grad[slice(None) if live is None else live] = math.nan
    if outcome != Outcome.REGULAR:
        return

    route = _route(count, widths, options)
    sizes = _part_sizes(route, count, widths, options)
    _, scales, means, *factors, _ = state.split_with_sizes([*sizes, state.numel() - sum(sizes)])
    frames = zip(pair, scales.view(2, count, 1).unbind(), means.split_with_sizes(widths), strict=True)
    sides = [Side(x, live, scale, mean) for x, scale, mean in frames]
    for side, factor, grad in zip(options.grad_sides, factors, grads, strict=True):
        in_place = live is None and grad.dtype == state.dtype
        for span, c, y in route.gradient(sides, side, factor, grad if in_place else None):
            if options.measure.unit_rows:
                remove_radial_part(y, c.add_(sides[side].mean))
            y.mul_(rows_in(sides[side].scale, span) * (2 * upstream))
            if live is not None:
                grad.index_copy_(0, live[span], y.to(grad.dtype))
            elif not in_place:
                grad[span] = y


def _route(count: int, widths: Sequence[int], options: Options) -> type[Tiles] | type[Moments]:
    return Tiles if options.on_tiles(count, tile_limit(sum(widths))) else Moments


def _part_sizes(
    route: type[Tiles] | type[Moments], count: int, widths: Sequence[int], options: Options
) -> list[int]:
    factors = [route.factor_size(count, widths[side], sum(widths)) for side in options.grad_sides]
    return [1, 2 * count, sum(widths), *factors]


def _without_factors(state: Tensor, outcome: Outcome) -> float | None:
    _mark(state.zero_(), outcome)
    return {Outcome.NAN: math.nan, Outcome.FLAT: 0.0}.get(outcome)


def _needs_float64(sides: Sequence[Variation], state: Tensor) -> bool:
    """Whether a few rows dominate, so that the RSM's diagonal, which moments must cancel, dwarfs the rest."""
    if state.dtype == torch.float64 or state.device.type == "mps":
        return False
    if any(side.is_constant(state.dtype) for side in sides):
        return False
    return any(side.inner < _MIN_SIGNAL * side.noise for side in sides)
