"""bf16 products on a CPU: taken where they are accurate, and only there."""

from unittest import mock

import pytest
import torch

from simreg_kernels.measures import Measure
from simreg_kernels.torch_backend import bf16_moments
from simreg_kernels.torch_backend.rows import scale_and_centre
from tests.kernels.oracle import actual, error, expected, random_mask, related

COUNT, WIDTH = 600, 144
EPSILON = torch.finfo(torch.bfloat16).eps


@pytest.fixture(autouse=True)
def on_any_cpu_and_few_rows(monkeypatch, small_chunks):
    monkeypatch.setattr(bf16_moments, "has_bf16_instructions", lambda: True)
    monkeypatch.setattr(bf16_moments, "_MIN_ROWS", 256)
    monkeypatch.setattr(bf16_moments, "_MIN_JOINT_WIDTH", 256)


def noisy_pair(noise):
    z, other = torch.randn(2, COUNT, WIDTH, generator=torch.Generator().manual_seed(0))
    return z, z + noise * other


def check(z, h, mask=None, measure=Measure.PEARSON):
    """Asserts the accuracy, and says how many gradients came from bf16 products."""
    z, h = z.cpu().bfloat16(), h.cpu().bfloat16()
    route = bf16_moments.Bf16Moments
    with mock.patch.object(route, "gradient", wraps=route.gradient) as in_bf16:
        value, *grads = actual(z, h, mask, measure, ("torch", "auto"), weight=-3.0)
    want_value, *want_grads = expected(z, h, mask, measure)
    assert abs(value - want_value) < 1e-4
    for grad, want in zip(grads, want_grads, strict=True):
        assert error(grad, -3 * want) < EPSILON
    return in_bf16.call_count


@pytest.mark.parametrize("measure", [Measure.PEARSON, Measure.FROBENIUS])
@pytest.mark.parametrize("mean_cosine", [0.3, 0.99])
def test_ordinary_rows_take_bf16_products(measure, mean_cosine):
    z, h = related(COUNT, 200, 100, mean_cosine=mean_cosine)
    mask = random_mask(COUNT, share=0.8).cpu()
    z[~mask] = torch.nan
    assert check(z, h, mask, measure) == 2


def test_large_moments_escape_the_rounding_of_the_product():
    pair = [x + x[:, :1] * 5 for x in noisy_pair(2)]
    sides = [scale_and_centre(x.bfloat16(), None, True, torch.float32) for x in pair]
    operands = torch.cat([side.centred(slice(0, COUNT)) for side in sides], dim=1).bfloat16().double()
    moments = bf16_moments.Bf16Moments(sides, Measure.PEARSON).moments
    assert error(moments, operands.T @ operands) < EPSILON / 20


def test_a_gradient_that_cancels_is_caught_by_the_sample(monkeypatch):
    monkeypatch.setattr(bf16_moments, "MAX_SIMILARITY", 2)
    assert check(*noisy_pair(0.1)) == 0


def test_a_high_similarity_does_not_try_them(monkeypatch):
    monkeypatch.delattr(bf16_moments.Bf16Moments, "_estimates")
    assert check(*noisy_pair(0.1)) == 0


def test_rows_that_a_sample_could_miss_take_float32():
    z, h = related(COUNT, WIDTH, WIDTH)
    assert check(z, h, measure=Measure.UNBIASED_CKA) == 0
    z[5:] = 0
    assert check(z, h) == 0


def test_a_nan_outside_the_sample_shows():
    z, h = (x.cpu().bfloat16() for x in related(COUNT, WIDTH, WIDTH))
    z[min(set(range(COUNT)) - set(bf16_moments.sample(COUNT).tolist()))] = torch.nan
    assert all(each.isnan().all() for each in actual(z, h, None, Measure.PEARSON, ("torch", "auto")))
