"""Similarity between two sets of representations, as functions and as a loss."""

import math
from collections.abc import Sequence

import torch.distributed as dist
from torch import Tensor, nn

from simreg_kernels.backends import check_backend
from simreg_kernels.dispatch import similarity
from simreg_kernels.distributed import global_similarity
from simreg_kernels.inputs import check_choice
from simreg_kernels.measures import Measure, measure_named

__all__ = ["SimilarityLoss", "cka", "coscor"]

_Layers = Tensor | Sequence[Tensor]


def coscor(
    z: _Layers,
    h: _Layers,
    mask: Tensor | None = None,
    *,
    variant: str = "pearson",
    backend: str = "auto",
    process_group: "dist.ProcessGroup | None" = None,
) -> Tensor:
    """The absolute correlation between the cosine similarity matrices of the rows of `z` and of `h`.

    Args:
        z: shape (..., dz), or a list of such layers.
        h: shape (..., dh), or a list as long as `z`.
        mask: shape (...), boolean or integer. Rows where it is zero have no effect.
        variant: "pearson" correlates the off-diagonal entries. "frobenius" keeps the diagonal and divides
            by the norms of the uncentred matrices, as the paper prints the formula.
        backend: "auto", "triton", "torch" or "reference".
        process_group: if given, the rows of all its ranks count together, and every rank must make the call.
            Each rank's gradient is multiplied by the group's size, so that a mean over ranks, as
            `DistributedDataParallel` and DeepSpeed take it, is the exact gradient.

    Returns:
        A scalar, or one value per layer for lists: float64 if any input is, else float32.
    """
    return _similarity(z, h, mask, measure_named("coscor", variant), backend, process_group)


def cka(
    z: _Layers,
    h: _Layers,
    mask: Tensor | None = None,
    unbiased: bool = True,
    *,
    backend: str = "auto",
    process_group: "dist.ProcessGroup | None" = None,
) -> Tensor:
    """Linear centred kernel alignment between the rows of `z` and of `h`.

    `unbiased` selects the unbiased HSIC estimator, whose value can be negative. The other arguments and
    the result are those of `coscor`.
    """
    return _similarity(z, h, mask, measure_named("cka", unbiased=unbiased), backend, process_group)


class SimilarityLoss(nn.Module):
    """`weight` times the similarity summed over layers, signed so that minimising it moves in `direction`.

    Args:
        measure: "coscor" or "cka".
        direction: "toward" raises the similarity, so the loss is negative; "away" lowers it.
        weight: a non-negative factor. None is 10 toward, and 2 away, where more makes a model collapse.
        backend: "auto", "triton", "torch" or "reference".
        variant: passed to `coscor`.
        unbiased: passed to `cka`.
        process_group: the ranks whose rows count together, as in `coscor`. None is this rank alone, as for
            any loss in torch. To `Regularizer`, None is all ranks.
    """

    def __init__(
        self,
        measure: str = "coscor",
        direction: str = "toward",
        weight: float | None = None,
        backend: str = "auto",
        *,
        variant: str = "pearson",
        unbiased: bool = True,
        process_group: "dist.ProcessGroup | None" = None,
    ) -> None:
        super().__init__()
        measure_named(measure, variant)
        check_choice("direction", direction, ("toward", "away"))
        check_backend(backend)
        if weight is None:
            weight = 10.0 if direction == "toward" else 2.0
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
        self.process_group = process_group

    def forward(self, z: _Layers, h: _Layers, mask: Tensor | None = None) -> Tensor:
        measure = measure_named(self.measure, self.variant, self.unbiased)
        values = _similarity(z, h, mask, measure, self.backend, self.process_group)
        return values.sum() * (-self.weight if self.direction == "toward" else self.weight)

    def extra_repr(self) -> str:
        return f"{self.measure!r}, {self.direction!r}, weight={self.weight}, backend={self.backend!r}"


def _similarity(
    z: _Layers,
    h: _Layers,
    mask: Tensor | None,
    measure: Measure,
    backend: str,
    group: "dist.ProcessGroup | None",
) -> Tensor:
    if group is None:
        return similarity(z, h, mask, measure, backend)
    return global_similarity(z, h, mask, measure, backend, group)
