"""Dense float64 values and gradients that share no code or algebra with the package, and seeded inputs."""

import torch

from simreg_kernels.dispatch import similarity
from simreg_kernels.measures import Measure

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# Relative error of the value and of each gradient. A half-precision gradient is rounded to its dtype.
BOUNDS = {
    torch.float64: (1e-10, 1e-9),
    torch.float32: (2e-5, 2e-3),
    torch.float16: (1e-3, 3e-3),
    torch.bfloat16: (1e-3, 5e-3),
}

# How the public classes spell each measure.
OPTIONS = {
    Measure.PEARSON: {"measure": "coscor"},
    Measure.FROBENIUS: {"measure": "coscor", "variant": "frobenius"},
    Measure.UNBIASED_CKA: {"measure": "cka"},
    Measure.PLAIN_CKA: {"measure": "cka", "unbiased": False},
}


def cosines(x):
    length = x.detach().norm(dim=1, keepdim=True)
    x = torch.where(length > 0, x / length, 0)  # Keeps `normalize` clear of its epsilon.
    unit = torch.nn.functional.normalize(x, dim=1)
    return unit @ unit.T


def hsic(k, m, unbiased):
    n = len(k)
    if not unbiased:
        centring = torch.eye(n, dtype=k.dtype) - 1 / n
        return (k @ centring * (m @ centring).T).sum()
    k, m = k - k.diag().diag(), m - m.diag().diag()
    return (k * m).sum() + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * k.sum(0) @ m.sum(0) / (n - 2)


def dense_value(z, h, measure):
    if measure is Measure.PEARSON:
        rows, columns = torch.triu_indices(len(z), len(z), offset=1)
        return torch.corrcoef(torch.stack([cosines(z)[rows, columns], cosines(h)[rows, columns]]))[0, 1].abs()
    if measure is Measure.FROBENIUS:
        k, m = cosines(z), cosines(h)
        return ((k - k.mean()) * (m - m.mean())).sum().abs() / (k.norm() * m.norm())
    k, m, unbiased = z @ z.T, h @ h.T, measure is Measure.UNBIASED_CKA
    return hsic(k, m, unbiased) / hsic(k, k, unbiased).sqrt() / hsic(m, m, unbiased).sqrt()


def expected(z, h, mask, measure):
    """The value, and its gradients for z and h."""
    z, h = (x.detach().cpu().double().requires_grad_() for x in (z, h))
    live = torch.ones(z.shape[:-1], dtype=torch.bool) if mask is None else mask.cpu().bool()
    value = dense_value(z[live], h[live], measure)
    return value.detach(), *(grad.nan_to_num(0) for grad in torch.autograd.grad(value, (z, h)))


def actual(z, h, mask, measure, path, weight=1.0):
    """The same from the package. `path` is a backend and a route."""
    z, h = (x.detach().requires_grad_() for x in (z, h))
    value = similarity(z, h, mask, measure, *path)
    return value.detach(), *torch.autograd.grad(value * weight, (z, h))


def error(got, want):
    return ((got.detach().cpu().double() - want.cpu()).norm() / want.cpu().double().norm()).item()


def assert_matches(z, h, mask, measure, path, weight=1.0):
    value, *grads = actual(z, h, mask, measure, path, weight)
    want_value, *want_grads = expected(z, h, mask, measure)
    assert error(value, want_value) < max(BOUNDS[z.dtype][0], BOUNDS[h.dtype][0])
    for x, grad, want in zip((z, h), grads, want_grads, strict=True):
        assert grad.dtype == x.dtype
        assert error(grad, want * weight) < max(BOUNDS[z.dtype][1], BOUNDS[h.dtype][1])


def related(count, z_width=24, h_width=40, *, mean_cosine=0.3, dtype=torch.float32, seed=0):
    """Two noisy views of the same rows, of uneven length, that point nearly one way if asked."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64)

    def view(width):
        spread = (source @ normal(16, width) / 4 + normal(count, width)) / 2**0.5
        rows = mean_cosine**0.5 * normal(width).sign() + (1 - mean_cosine) ** 0.5 * spread
        return (rows * (0.3 * (1 - mean_cosine) * normal(count, 1)).exp()).to(DEVICE, dtype)

    source = normal(count, 16)
    return view(z_width), view(h_width)


def random_mask(*shape, share=0.6, seed=0):
    return (torch.rand(*shape, generator=torch.Generator().manual_seed(seed)) < share).to(DEVICE)
