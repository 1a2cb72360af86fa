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
from simreg_kernels.torch_backend import bf16_moments
from simreg_kernels.torch_backend.algebra import Outcome, Variation, classify, cross_weight
from simreg_kernels.torch_backend.bf16_moments import Bf16Moments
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


def forward(pair: Sequence[Tensor], live: Tensor | None, options: Options, state: Tensor) -> float:
    """The value. Fills `state`, whose dtype is the working precision, unless it is empty."""
    value = attempt(pair, live, options, state)
    if value is None:
        no_grad = options._replace(z_grad=False, h_grad=False)
        return forward(pair, live, no_grad, state.new_empty(0, dtype=torch.float64))
    return value


def attempt(
    pair: Sequence[Tensor], live: Tensor | None, options: Options, state: Tensor, peers: Peers | None = None
) -> float | None:
    """As `forward`, but None if the rows need float64. With `peers`, their rows count too."""
    count, measure = live_count(pair[0], live), options.measure
    if peers is None and count < measure.min_rows:
        finite = all((x if live is None else x[live]).isfinite().all() for x in pair)
        return _without_factors(state, Outcome.FLAT if finite else Outcome.NAN)

    sides = [scale_and_centre(x, live, measure.unit_rows, state.dtype, peers) for x in pair]
    if _route(count, [side.width for side in sides], options) is Tiles:
        return _finish(Tiles(sides, measure), sides, options, state)
    if peers is None and bf16_moments.suits(sides, measure) and _is_far_from_one(sides, options):
        value = _finish(Bf16Moments(sides, measure), sides, options, state)
        if value is not None:
            return value
    return _finish(Moments(sides, measure, peers), sides, options, state)


def _finish(
    products: Tiles | Moments, sides: Sequence[Side], options: Options, state: Tensor
) -> float | None:
    """From a route's products to the value and the state. None if they need more precision."""
    cross, variations, measure = products.cross, products.variations, options.measure
    if isinstance(products, Moments) and _needs_float64(variations, state):
        return _without_factors(state, Outcome.NEEDS_FLOAT64)
    outcome = classify(cross, variations, state.dtype)
    if outcome is not Outcome.REGULAR:
        return _without_factors(state, outcome)

    beta = cross_weight(cross, variations, measure)
    value = beta * cross
    if options.grad_sides:
        sizes = _part_sizes(type(products), sides[0].count, [side.width for side in sides], options)
        header, scales, means, *factors, unused = state.split_with_sizes([*sizes, state.numel() - sum(sizes)])
        header.fill_(Outcome.REGULAR_IN_BF16 if isinstance(products, Bf16Moments) else outcome)
        torch.cat([side.scale for side in sides], out=scales.unsqueeze(1))
        torch.cat([side.mean for side in sides], out=means)
        for side, factor in zip(options.grad_sides, factors, strict=True):
            alpha = -value / variations[side].squared_norm(measure)
            products.write_factor(factor, side, alpha, beta, variations[side].kept_mean(measure))
            if isinstance(products, Bf16Moments) and not products.is_accurate(side, factor):
                return None
        if unused.numel():
            unused.zero_()
    return value


def backward(
    upstream: float,
    pair: Sequence[Tensor],
    live: Tensor | None,
    options: Options,
    state: Tensor,
    grads: Sequence[Tensor],
) -> None:
    """Writes `upstream` times the value's gradient to `grads`, one for each side in `options.grad_sides`."""
    outcome = state[0].item()
    widths = [x.shape[1] for x in pair]
    count = live_count(pair[0], live)
    if outcome == Outcome.NEEDS_FLOAT64:
        state = state.new_empty(state.shape, dtype=torch.float64)
        forward(pair, live, options, state)
        outcome = state[0].item()

    if live is not None or outcome == Outcome.FLAT:
        for grad in grads:
            grad.zero_()
    if outcome == Outcome.NAN:
        for grad in grads:
            grad[slice(None) if live is None else live] = math.nan
    if outcome not in (Outcome.REGULAR, Outcome.REGULAR_IN_BF16):
        return

    route = Bf16Moments if outcome == Outcome.REGULAR_IN_BF16 else _route(count, widths, options)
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


def _is_far_from_one(sides: Sequence[Side], options: Options) -> bool:
    """Whether the similarity of a few rows leaves hope for bf16 products."""
    few = sides[0].take(bf16_moments.sample(sides[0].count))
    value_only = Options(options.measure, "tiles", z_grad=False, h_grad=False)
    value = forward([side.x for side in sides], few.live, value_only, few.mean.new_empty(0))
    return 0 < value < bf16_moments.MAX_SIMILARITY


def _part_sizes(
    route: type[Tiles] | type[Moments], count: int, widths: Sequence[int], options: Options
) -> list[int]:
    factors = [route.factor_size(count, widths[side], sum(widths)) for side in options.grad_sides]
    return [1, 2 * count, sum(widths), *factors]


def _without_factors(state: Tensor, outcome: Outcome) -> float | None:
    state.fill_(outcome)
    return {Outcome.NAN: math.nan, Outcome.FLAT: 0.0}.get(outcome)


def _needs_float64(sides: Sequence[Variation], state: Tensor) -> bool:
    """Whether a few rows dominate, so that the RSM's diagonal, which moments must cancel, dwarfs the rest."""
    if state.dtype == torch.float64 or state.device.type == "mps":
        return False
    if any(side.is_constant(state.dtype) for side in sides):
        return False
    return any(side.inner < _MIN_SIGNAL * side.noise for side in sides)
