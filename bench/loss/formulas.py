"""CosCor and unbiased CKA as a careful user would write them in PyTorch, with autograd's backward.

Each takes stacked layers (layers, rows, width), so that all layers share their launches.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def dense_coscor(z: Tensor, h: Tensor) -> Tensor:
    def centred_rsm(x: Tensor) -> Tensor:
        unit = normalize(x, dim=2)
        rsm = unit @ unit.mT
        mean = (_total(rsm) - _total(_diagonal(rsm))) / (count * (count - 1))
        return rsm - mean.to(x.dtype)[:, None, None]

    count = z.shape[1]
    return _off_diagonal_cosine(centred_rsm(z), centred_rsm(h)).abs()


def dense_cka(z: Tensor, h: Tensor) -> Tensor:
    def centred_gram(x: Tensor) -> Tensor:
        x = x - x.mean(dim=1, keepdim=True)
        gram = x @ x.mT
        margin = (gram.sum(dim=2) - _diagonal(gram)) / (count - 2)
        margin = margin - margin.sum(dim=1, keepdim=True) / (2 * (count - 1))
        return gram - margin[:, None] - margin[:, :, None]

    count = z.shape[1]
    return _off_diagonal_cosine(centred_gram(z), centred_gram(h))


def moment_coscor(z: Tensor, h: Tensor) -> Tensor:
    def terms(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        unit = normalize(x, dim=2)
        mean = unit.mean(dim=1, keepdim=True)
        centred = unit - mean
        effect = _wide(centred @ mean.mT).squeeze(2)
        return centred, effect, 2 * effect + _squared_lengths(centred)

    def inner(p: tuple[Tensor, ...], q: tuple[Tensor, ...]) -> Tensor:
        pairs = _total(p[2]) * _total(q[2]) / (count * (count - 1))
        return _squared_moments(p[0], q[0]) + 2 * count * _total(p[1] * q[1]) - _total(p[2] * q[2]) - pairs

    count, p, q = z.shape[1], terms(z), terms(h)
    return inner(p, q).abs() / inner(p, p).sqrt() / inner(q, q).sqrt()


def moment_cka(z: Tensor, h: Tensor) -> Tensor:
    def terms(x: Tensor) -> tuple[Tensor, Tensor]:
        centred = x - x.mean(dim=1, keepdim=True)
        return centred, _squared_lengths(centred)

    def inner(p: tuple[Tensor, ...], q: tuple[Tensor, ...]) -> Tensor:
        pairs = _total(p[1]) * _total(q[1]) / ((count - 1) * (count - 2))
        return _squared_moments(p[0], q[0]) - count / (count - 2) * _total(p[1] * q[1]) + pairs

    count, p, q = z.shape[1], terms(z), terms(h)
    return inner(p, q) / inner(p, p).sqrt() / inner(q, q).sqrt()


def _off_diagonal_cosine(k: Tensor, m: Tensor) -> Tensor:
    def inner(a: Tensor, b: Tensor) -> Tensor:
        return _total(a * b) - _total(_diagonal(a) * _diagonal(b))

    return inner(k, m) / inner(k, k).sqrt() / inner(m, m).sqrt()


def _squared_moments(p: Tensor, q: Tensor) -> Tensor:
    return _total((p.mT @ q).square())


def _squared_lengths(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=2, dtype=_sum_dtype(x)).square()


def _diagonal(x: Tensor) -> Tensor:
    return x.diagonal(dim1=1, dim2=2)


def _total(x: Tensor) -> Tensor:
    return x.sum(dim=tuple(range(1, x.ndim)), dtype=_sum_dtype(x))


def _wide(x: Tensor) -> Tensor:
    return x.to(_sum_dtype(x))


def _sum_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)
