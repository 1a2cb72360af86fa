"""Sends layers to a backend."""

from collections.abc import Sequence

import torch
from torch import Tensor

from simreg_kernels import lean, reference
from simreg_kernels.inputs import as_rows
from simreg_kernels.measures import Measure

BACKENDS = ("auto", "triton", "torch", "reference")


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}: got {backend!r}")


def similarity(
    z: Tensor | Sequence[Tensor],
    h: Tensor | Sequence[Tensor],
    mask: Tensor | None,
    measure: Measure,
    backend: str,
) -> Tensor:
    """A scalar for two tensors, or one value per layer for two lists."""
    check_backend(backend)
    if backend == "triton":
        raise NotImplementedError("the Triton backend is not built yet")
    zs, hs, mask = as_rows(z, h, mask)
    compute = reference.similarity if backend == "reference" else lean.similarity
    values = torch.stack([compute(a, b, mask, measure) for a, b in zip(zs, hs, strict=True)])
    if all(x.dtype != torch.float64 for x in zs + hs):
        values = values.float()
    return values[0] if isinstance(z, Tensor) else values
