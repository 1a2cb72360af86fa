"""From sums over rows to the value. Every sum here adds up over chunks, batches and ranks."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from simreg_kernels.measures import ROUNDING_STEPS, Measure

ROW_TERMS = 3


class Outcome(IntEnum):
    REGULAR = 0
    FLAT = 1
    NAN = 2
    NEEDS_FLOAT64 = 3
    HOLDS_GRADIENT = 4


class Variation(NamedTuple):
    """How much one side's RSM varies."""

    inner: float  # The centred RSM's inner product with itself.
    noise: float  # What rounding alone could make of `inner`.
    spread: float  # The squared lengths of the centred rows, summed.
    level: float  # The squared length of the mean row, times the row count.

    def is_constant(self, precision: torch.dtype) -> bool:
        """Whether the rows differ by no more than rounding."""
        return self.spread <= rounding(precision) ** 2 * self.level

    def kept_level(self, measure: Measure) -> float:
        """The norm of the RSM's mean, where the measure divides by the uncentred RSM."""
        return self.level if measure is Measure.FROBENIUS else 0.0

    def squared_norm(self, measure: Measure) -> float:
        return self.inner + self.kept_level(measure) ** 2


def rounding(precision: torch.dtype) -> float:
    return ROUNDING_STEPS * torch.finfo(precision).eps


def classify(cross: float, sides: Sequence[Variation], precision: torch.dtype) -> Outcome:
    if not math.isfinite(cross):
        return Outcome.NAN
    if any(side.inner <= side.noise or side.is_constant(precision) for side in sides):
        return Outcome.FLAT
    return Outcome.REGULAR


def slope(cross: float, sides: Sequence[Variation], measure: Measure) -> float:
    """The value divided by `cross`, the inner product of the two centred RSMs."""
    z_norm, h_norm = (math.sqrt(side.squared_norm(measure)) for side in sides)
    return (-1 if measure.unit_rows and cross < 0 else 1) / (z_norm * h_norm)


def row_terms(radius: Tensor, scale: Tensor) -> Tensor:
    """For each row: the squared length of the centred row, the same plus 1 for a zero row, and 1.

    The second, times `pull_rate`, is the row's pull: what it adds to every entry in its row and column of
    the centred RSM, up to a constant. For unit rows that is the centred row's dot product with the mean,
    which in this form stays accurate when rows are nearly parallel.
    """
    return torch.stack([radius, radius + (scale == 0), torch.ones_like(radius)], dim=-2)


def pull_rate(count: int, measure: Measure) -> float:
    if measure.unit_rows:
        return -0.5
    return 1 / (count - 2) if measure.drops_diagonal else 0.0


def centred_inner(squares: float, term_sums: Sequence[Sequence[float]], measure: Measure) -> float:
    """The inner product of two centred RSMs.

    `squares` is the squared norm of the two sides' centred cross moments. `term_sums` (3, 3) holds the
    products of their `row_terms`, summed over rows in float64: the covariances below cancel most digits.
    """
    count = round(term_sums[2][2])

    def covariance(left: int, right: int) -> float:
        return term_sums[left][right] - term_sums[left][2] * term_sums[2][right] / count

    rate = pull_rate(count, measure)
    pulls = rate**2 * covariance(1, 1)
    inner = squares + 2 * count * pulls
    if measure.drops_diagonal:
        diagonals = term_sums[0][0] + 2 * rate * (covariance(0, 1) + covariance(1, 0)) + 4 * pulls
        inner -= diagonals + term_sums[0][2] * term_sums[2][0] / (count * (count - 1))
    return inner


def moment_variation(
    squares: float,
    term_sums: Sequence[Sequence[float]],
    level: float,
    measure: Measure,
    precision: torch.dtype,
) -> Variation:
    """One side's `Variation`, from the arguments of `centred_inner` for that side with itself."""
    inner = centred_inner(squares, term_sums, measure)
    return Variation(inner, rounding(precision) * squares, term_sums[0][2], level)
