"""From sums over rows to the value. Every sum here adds up over chunks, batches and ranks.

For each side, with n rows, and c the scaled rows less their mean, K is the measure's centred RSM:

    sq_norm[i] = |c[i]|²        trace = Σ sq_norm        mean_trace = n |mean|²
    effect[i]  = effect_rate · (sq_norm[i] + [row i is zero]), less its mean over rows
    shift      = trace / (2n(n − 1)) where the diagonal is dropped, else 0
    K[i, j]    = c[i]·c[j] + effect[i] + effect[j] + 2 shift, or 0 on a dropped diagonal

Forward.   cross = ⟨K_z, K_h⟩        inner = ⟨K, K⟩        N = inner, plus mean_trace² for `frobenius`
           value = beta · cross      beta = 1 / √(N_z N_h), with the sign of cross for cosines
Backward.  G = ∂value/∂K_z = alpha K_z + beta K_h        alpha = −value / N_z, and likewise for h
"""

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


class Variation(NamedTuple):
    """How much one side's RSM varies."""

    inner: float  # The centred RSM's inner product with itself.
    noise: float  # What rounding alone could make of `inner`.
    trace: float
    mean_trace: float

    def is_constant(self, precision: torch.dtype) -> bool:
        """Whether the rows differ by no more than rounding."""
        return self.trace <= rounding(precision) ** 2 * self.mean_trace

    def kept_mean(self, measure: Measure) -> float:
        """The norm of the RSM's mean, where the measure divides by the uncentred RSM."""
        return self.mean_trace if measure is Measure.FROBENIUS else 0.0

    def squared_norm(self, measure: Measure) -> float:
        return self.inner + self.kept_mean(measure) ** 2


def rounding(precision: torch.dtype) -> float:
    return ROUNDING_STEPS * torch.finfo(precision).eps


def classify(cross: float, sides: Sequence[Variation], precision: torch.dtype) -> Outcome:
    if not math.isfinite(cross):
        return Outcome.NAN
    if any(side.inner <= side.noise or side.is_constant(precision) for side in sides):
        return Outcome.FLAT
    return Outcome.REGULAR


def cross_weight(cross: float, sides: Sequence[Variation], measure: Measure) -> float:
    """beta: the value divided by `cross`."""
    z_norm, h_norm = (math.sqrt(side.squared_norm(measure)) for side in sides)
    return (-1 if measure.unit_rows and cross < 0 else 1) / (z_norm * h_norm)


def row_terms(sq_norm: Tensor, scale: Tensor) -> Tensor:
    """For each row: the squared length of the centred row, the same plus 1 for a zero row, and 1.

    The second gives the row effect. For unit rows that is c[i]·mean up to a constant, in a form that stays
    accurate when rows are nearly parallel.
    """
    return torch.stack([sq_norm, sq_norm + (scale == 0), torch.ones_like(sq_norm)], dim=-2)


def effect_rate(count: int, measure: Measure) -> float:
    if measure.unit_rows:
        return -0.5
    return 1 / (count - 2) if measure.drops_diagonal else 0.0


def centred_inner(squares: float, term_sums: Sequence[Sequence[float]], measure: Measure) -> float:
    """⟨K_p, K_q⟩ without forming either. With t = sq_norm + 2 effect, it is

        squares + 2n effect_p·effect_q − t_p·t_q − trace_p trace_q / (n(n − 1))

    where the last two terms drop the diagonal, and `squares` is |c_pᵀ c_q|². `term_sums` (3, 3) holds the
    products of their `row_terms`, summed over rows in float64: the covariances below cancel most digits.
    """
    count = round(term_sums[2][2])

    def covariance(left: int, right: int) -> float:
        return term_sums[left][right] - term_sums[left][2] * term_sums[2][right] / count

    rate = effect_rate(count, measure)
    effects = rate**2 * covariance(1, 1)
    inner = squares + 2 * count * effects
    if measure.drops_diagonal:
        diagonals = term_sums[0][0] + 2 * rate * (covariance(0, 1) + covariance(1, 0)) + 4 * effects
        inner -= diagonals + term_sums[0][2] * term_sums[2][0] / (count * (count - 1))
    return inner


def moment_variation(
    squares: float,
    term_sums: Sequence[Sequence[float]],
    mean_trace: float,
    measure: Measure,
    precision: torch.dtype,
) -> Variation:
    """One side's `Variation`, from the arguments of `centred_inner` for that side with itself."""
    inner, count = centred_inner(squares, term_sums, measure), round(term_sums[2][2])
    # What the float64 sums over rows must cancel. Their rounding grows with the count.
    cancelled = squares + 2 * count * effect_rate(count, measure) ** 2 * term_sums[1][1]
    noise = rounding(precision) * squares + rounding(torch.float64) * math.sqrt(count) * cancelled
    return Variation(inner, noise, term_sums[0][2], mean_trace)
