"""The measures as their formulas read: dense, in float64. This is the specification."""

import torch
from torch import Tensor

from simreg_kernels.measures import Measure

# A centred matrix this much smaller than the uncentred one is rounding error.
_NO_VARIANCE = 1e-14


def similarity(z: Tensor, h: Tensor, mask: Tensor | None, measure: Measure) -> Tensor:
    """The measure between the live rows of `z` (n, dz) and `h` (n, dh), as a float64 scalar."""
    if mask is not None:
        z, h = z[mask], h[mask]
    z, h = z.double(), h.double()
    zero = (z * 0).sum() + (h * 0).sum()  # Stays in the graph, and carries a NaN.
    if len(z) < measure.min_rows:
        return zero

    k, m = _similarity_matrix(z, measure), _similarity_matrix(h, measure)
    k_centred, m_centred = _centre(k, measure), _centre(m, measure)
    if k_centred.norm() <= _NO_VARIANCE * k.norm() or m_centred.norm() <= _NO_VARIANCE * m.norm():
        return zero

    norms = k.norm() * m.norm() if measure is Measure.FROBENIUS else k_centred.norm() * m_centred.norm()
    cosine = (k_centred * m_centred).sum() / norms
    return cosine.abs() if measure.unit_rows else cosine


def _similarity_matrix(x: Tensor, measure: Measure) -> Tensor:
    if measure.unit_rows:
        nonzero = (x != 0).any(dim=1, keepdim=True)
        safe = torch.where(nonzero, x, 1.0)
        x = torch.where(nonzero, safe / safe.norm(dim=1, keepdim=True), 0.0)
    return x @ x.T


def _centre(k: Tensor, measure: Measure) -> Tensor:
    n = len(k)
    off_diagonal = ~torch.eye(n, dtype=torch.bool, device=k.device)
    match measure:
        case Measure.PEARSON:
            return k[off_diagonal] - k[off_diagonal].mean()
        case Measure.FROBENIUS:
            return k - k.mean()
        case Measure.PLAIN_CKA:
            return k - k.mean(dim=0) - k.mean(dim=1, keepdim=True) + k.mean()
        case Measure.UNBIASED_CKA:
            k = k * off_diagonal
            margins = (k.sum(dim=0) + k.sum(dim=1, keepdim=True)) / (n - 2)
            return (k - margins + k.sum() / ((n - 1) * (n - 2)))[off_diagonal]
