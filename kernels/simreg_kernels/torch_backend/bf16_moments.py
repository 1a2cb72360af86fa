"""The moment route of `moments.py` with bf16 products, which some CPUs form twice as fast.

Such a product adds in float32, but rounds its operands and its result, written ⌊·⌉ here.

Forward.   moments = Σ over chunks of estimate + ⌊⌊joint⌉ᵀ⌊joint⌉ − estimate⌉
           The estimate comes from a sample of rows, and leaves only a small residual to be rounded.
Backward.  y[i] = ⌊⌊joint[i]⌉ ⌊matrix⌉⌉ + bias − w[i] c[i]

The two halves of y cancel as the similarity nears a maximum, and the rounding does not. So each call
measures that error on the sample, and the layer takes float32 products where it is too large.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from simreg_kernels.measures import Measure
from simreg_kernels.torch_backend.moments import Moments, unpack
from simreg_kernels.torch_backend.products import lower_gram, lower_panels
from simreg_kernels.torch_backend.rows import Side, remove_radial_part

# Above this similarity the products seldom pass the check, so they are not tried.
MAX_SIMILARITY = 0.9
# The forward's rounding can add as much again. With the result's own, that stays below bf16's epsilon.
_MAX_ERROR = 4.5e-3
_SAMPLE_ROWS = 192
# With fewer rows or columns, the conversions and the sample cost what the products save.
_MIN_ROWS, _MIN_JOINT_WIDTH = 2048, 512
_GOLDEN_RATIO = 0.6180339887


def has_bf16_instructions() -> bool:
    onednn = torch.backends.mkldnn
    return onednn.is_available() and bool(onednn.enabled) and torch.cpu._is_avx512_bf16_supported()


def suits(sides: Sequence[Side], measure: Measure) -> bool:
    """Only unit rows, none of them zero: a sample speaks for those, as no row can dominate."""
    return (
        all(side.x.dtype == torch.bfloat16 and side.x.is_cpu for side in sides)
        and sides[0].mean.dtype == torch.float32
        and measure.unit_rows
        and sides[0].count >= _MIN_ROWS
        and sum(side.width for side in sides) >= _MIN_JOINT_WIDTH
        and has_bf16_instructions()
        and all(side.scale.all() for side in sides)
    )


def sample(count: int) -> Tensor:
    """Rows spread evenly, with no period that the length of a sequence could share."""
    return (torch.arange(_SAMPLE_ROWS, device="cpu").mul(_GOLDEN_RATIO).frac_() * count).long()


class Bf16Moments(Moments):
    operands = torch.bfloat16

    def __init__(self, sides: Sequence[Side], measure: Measure) -> None:
        self.count = sides[0].count
        self.rows = sample(self.count)
        self.samples = [side.take(self.rows) for side in sides]
        self.joint = torch.cat([side.centred(slice(0, _SAMPLE_ROWS)) for side in self.samples], dim=1)
        super().__init__(sides, measure)

    def _add_products(self, joint: Tensor, first: bool) -> None:
        totals = lower_panels(self.moments)
        if first:
            self.estimates = self._estimates(len(joint))
            for total, estimate in zip(totals, self.estimates, strict=True):
                total.copy_(estimate).mul_(math.ceil(self.count / len(joint)))  # Once for each chunk.
        rounded = joint.bfloat16()
        for total, estimate in zip(totals, self.estimates, strict=True):
            below = rounded[:, -len(total) :]
            total += estimate.clone().addmm_(below.T, below[:, : total.shape[1]], beta=-1)

    def _estimates(self, count: int) -> list[Tensor]:
        """For each panel, of `count` rows. An entry that the sample cannot tell from 0 is better left 0."""
        norms = torch.linalg.vector_norm(self.joint, dim=0).clamp_(min=1e-30)
        correlations = torch.empty_like(self.moments)
        lower_gram(correlations, (self.joint / norms).T)
        norms *= (count / _SAMPLE_ROWS) ** 0.5
        estimates = []
        for panel in lower_panels(correlations):
            below = norms[-len(panel) :]
            estimate = (
                panel.hardshrink(4 / _SAMPLE_ROWS**0.5).mul_(below[:, None]).mul_(below[: panel.shape[1]])
            )
            estimates.append(estimate.bfloat16())
        return estimates

    @staticmethod
    def _add_product(y: Tensor, joint: Tensor, matrix: Tensor) -> Tensor:
        out = torch.empty_like(y, dtype=torch.bfloat16)
        return y.add_(torch.mm(joint.bfloat16(), matrix.bfloat16(), out=out))

    def is_accurate(self, side: int, factor: Tensor) -> bool:
        """Whether the backward's rounding leaves the sample's gradient near its float32 value."""
        own = self.samples[side]
        matrix, bias, w = unpack(factor, own.width, self.joint.shape[1])
        c = self.joint[:, self.columns[side]]
        rest = bias - w[self.rows, None] * c
        exact, rounded = (each._add_product(rest.clone(), self.joint, matrix) for each in (Moments, self))
        error = (rounded - exact).norm()
        return bool(error <= _MAX_ERROR * remove_radial_part(exact, c + own.mean).norm())
