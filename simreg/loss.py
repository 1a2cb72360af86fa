"""Similarity between two sets of representations, as functions and as a loss."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from simreg_kernels.backends import check_backend
from simreg_kernels.dispatch import similarity
from simreg_kernels.measures import Measure

__all__ = ["SimilarityLoss", "cka", "coscor"]

_Layers = Tensor | Sequence[Tensor]
_VARIANTS = {"pearson": Measure.PEARSON, "frobenius": Measure.FROBENIUS}


def coscor(
    z: _Layers, h: _Layers, mask: Tensor | None = None, *, variant: str = "pearson", backend: str = "auto"
) -> Tensor:
    """The absolute correlation between the cosine similarity matrices of the rows of `z` and of `h`.

    Args:
        z: shape (..., dz), or a list of such layers.
        h: shape (..., dh), or a list as long as `z`.
        mask: shape (...), boolean or integer. Rows where it is zero have no effect.
        variant: "pearson" correlates the off-diagonal entries. "frobenius" keeps the diagonal and divides
            by the norms of the uncentred matrices, as the paper prints the formula.
        backend: "auto", "triton", "torch" or "reference".

    Returns:
        A scalar, or one value per layer for lists: float64 if any input is, else float32.
    """
    _check_choice("variant", variant, tuple(_VARIANTS))
    return similarity(z, h, mask, _VARIANTS[variant], backend)


def cka(
    z: _Layers, h: _Layers, mask: Tensor | None = None, unbiased: bool = True, *, backend: str = "auto"
) -> Tensor:
    """Linear centred kernel alignment between the rows of `z` and of `h`.

    `unbiased` selects the unbiased HSIC estimator, whose value can be negative. The other arguments and
    the result are those of `coscor`.
    """
    return similarity(z, h, mask, Measure.UNBIASED_CKA if unbiased else Measure.PLAIN_CKA, backend)


class SimilarityLoss(nn.Module):
    """`weight` times the similarity summed over layers, signed so that minimising it moves in `direction`.

    Args:
        measure: "coscor" or "cka".
        direction: "toward" raises the similarity, so the loss is negative; "away" lowers it.
        weight: a non-negative factor.
        backend: "auto", "triton", "torch" or "reference".
        variant: passed to `coscor`.
        unbiased: passed to `cka`.
    """

    def __init__(
        self,
        measure: str = "coscor",
        direction: str = "toward",
        weight: float = 10.0,
        backend: str = "auto",
        *,
        variant: str = "pearson",
        unbiased: bool = True,
    ) -> None:
        super().__init__()
        _check_choice("measure", measure, ("coscor", "cka"))
        _check_choice("direction", direction, ("toward", "away"))
        _check_choice("variant", variant, tuple(_VARIANTS))
        check_backend(backend)
        if not 0 <= weight < math.inf:
            raise ValueError(
                f"weight must be finite and not negative (direction sets the sign): got {weight}"
            )
        self.measure = measure
        self.direction = direction
        self.weight = weight
        self.backend = backend
        self.variant = variant
        self.unbiased = unbiased

    def forward(self, z: _Layers, h: _Layers, mask: Tensor | None = None) -> Tensor:
        if self.measure == "coscor":
            values = coscor(z, h, mask, variant=self.variant, backend=self.backend)
        else:
            values = cka(z, h, mask, self.unbiased, backend=self.backend)
        return values.sum() * (-self.weight if self.direction == "toward" else self.weight)

    def extra_repr(self) -> str:
        return f"{self.measure!r}, {self.direction!r}, weight={self.weight}, backend={self.backend!r}"


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}: got {value!r}")
