"""Values and gradients against dense float64."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import simreg
from simreg_kernels.backends import Options
from simreg_kernels.dispatch import similarity
from simreg_kernels.measures import Measure
from tests.kernels.oracle import DEVICE, actual, assert_matches, error, expected, random_mask, related

every_measure = pytest.mark.parametrize("measure", Measure, ids=lambda measure: measure.name)
DEFAULTS = (Measure.PEARSON, Measure.UNBIASED_CKA)


@pytest.mark.parametrize("backend", ["reference", "torch", "triton"])
def test_published_cka_values(backend):
    generator = np.random.RandomState(1337)
    x = generator.randn(100, 10)
    y = generator.randn(100, 10) + x
    x, y = (torch.tensor(array, dtype=torch.float32, device=DEVICE) for array in (x, y))
    assert simreg.cka(x, y, unbiased=False, backend=backend).item() == pytest.approx(0.55761, abs=1e-5)
    assert simreg.cka(x, y, backend=backend).item() == pytest.approx(0.51346, abs=1e-5)


@every_measure
def test_reference_is_the_formula(measure):
    z, h = related(40, dtype=torch.float64)
    z[3] = 0
    assert_matches(z, h, random_mask(40), measure, ("reference", "auto"))


@every_measure
def test_masked_rows_of_unequal_widths(measure, path):
    assert_matches(*related(120, 150, 40), random_mask(120), measure, path, weight=-3.0)


def test_rows_wider_than_one_block_of_the_backward(backend):
    assert_matches(*related(20, 1100, 8), None, Measure.PEARSON, (backend, "tiles"))


@pytest.mark.parametrize("measure", DEFAULTS)
def test_nearly_parallel_rows(measure, path):
    assert_matches(*related(70, 96, 128, mean_cosine=0.99), None, measure, path)


@pytest.mark.parametrize(
    ("measure", "dtype"), [(Measure.PEARSON, torch.bfloat16), (Measure.UNBIASED_CKA, torch.float16)]
)
def test_half_precision(measure, dtype, path):
    assert_matches(*related(100, 96, 64, mean_cosine=0.95, dtype=dtype), None, measure, path, weight=1024.0)


def test_sides_may_differ_in_dtype(backend):
    z, h = related(60)
    assert_matches(z, h.bfloat16(), None, Measure.PEARSON, (backend, "auto"))


@every_measure
@pytest.mark.parametrize("route", ["tiles", "moments"])
def test_float64_across_several_panels(measure, route):
    assert_matches(*related(410, 300, 100, dtype=torch.float64), None, measure, ("torch", route))


@pytest.mark.parametrize(("measure", "share"), [(Measure.PEARSON, 0.7), (Measure.UNBIASED_CKA, 0.3)])
def test_several_chunks(measure, share, backend, small_chunks):
    assert_matches(*related(300), random_mask(300, share=share), measure, (backend, "moments"))


def test_rows_split_among_programs(backend):
    z, h = related(530)
    z.requires_grad_()
    value = simreg.coscor(z, h, backend=backend)
    want_value, want_grad, _ = expected(z, h, None, Measure.PEARSON)
    assert error(value, want_value) < 2e-5
    assert error(torch.autograd.grad(value, z)[0], want_grad) < 2e-3


def test_a_long_batch_with_few_live_rows(backend):
    assert_matches(*related(300), random_mask(300, share=0.1), Measure.PEARSON, (backend, "auto"))


def test_coscor_of_anticorrelated_matrices_is_positive(path):
    z = torch.tensor([[1, 0], [1, 0.1], [0, 1], [0.2, 1]], device=DEVICE)
    assert_matches(z, z[[0, 2, 1, 3]], None, Measure.PEARSON, path)


@pytest.mark.parametrize("measure", DEFAULTS)
def test_extreme_scales_and_mostly_zero_rows(measure, path):
    z, h = related(60)
    z[torch.arange(60) % 6 != 0] = 0
    assert_matches(z * 1e-24, h * 1e5, None, measure, path)


@pytest.mark.filterwarnings("ignore:overflow encountered:RuntimeWarning")
def test_each_row_may_have_its_own_scale(path):
    z, h = related(30, 300, 8)
    z[:, :128] *= 1e-3  # A row's largest entry comes late, after the first block of columns.
    scales = torch.logspace(-30, 25, 30, device=DEVICE)[:, None]
    value, grad, _ = actual(z * scales, h, None, Measure.PEARSON, path)
    want_value, want_grad, _ = expected(z, h, None, Measure.PEARSON)
    assert error(value, want_value) < 2e-5
    assert error(grad * scales, want_grad) < 2e-3


@pytest.mark.parametrize(
    ("path", "length"),
    [
        (("torch", "tiles"), 1e3),
        (("torch", "moments"), 1e4),
        (("triton", "tiles"), 1e3),
        (("triton", "moments"), 10),
    ],
)
def test_unbiased_cka_with_one_long_row(path, length):
    z, h = related(120, 64, 64)
    z[3] *= length
    assert_matches(z, h, None, Measure.UNBIASED_CKA, path)


@pytest.mark.parametrize(
    ("count", "side", "row", "length", "is_kept"),
    [
        (150, 0, 3, 3, True),
        (150, 0, 3, 30, False),
        (150, 1, 3, 30, False),
        (150, 1, 140, 30, True),
        (20, 0, 3, 1, False),
    ],
)
def test_triton_knows_when_a_live_row_is_too_long(count, side, row, length, is_kept):
    backend = pytest.importorskip("simreg_kernels.triton_backend")
    zs, hs = ([x, x.clone()] for x in related(count))
    (zs, hs)[side][1][row] *= length
    options = Options(Measure.UNBIASED_CKA, "moments", z_grad=False, h_grad=False)
    _, state = backend.forward(zs, hs, torch.arange(count, device=DEVICE) < 60, options)
    assert bool(backend.has_lost_digits(zs, hs, state, options)) != is_kept


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    count=st.integers(8, 80),
    widths=st.tuples(st.integers(2, 50), st.integers(2, 50)),
    measure=st.sampled_from(Measure),
    route=st.sampled_from(["tiles", "moments"]),
    seed=st.integers(0, 2**16),
)
def test_rotation_scale_and_row_order_do_not_matter(count, widths, measure, route, seed):
    z, h = related(count, *widths, dtype=torch.float64, seed=seed)
    generator = torch.Generator().manual_seed(seed)
    rotation = torch.linalg.qr(torch.randn(widths[0], widths[0], generator=generator, dtype=z.dtype)).Q
    order = torch.randperm(count, generator=generator)
    value = similarity(h[order], 7 * z[order] @ rotation.to(DEVICE), None, measure, "torch", route)
    assert value.item() == pytest.approx(expected(z, h, None, measure)[0].item(), abs=1e-10)


def test_training_tracks_the_reference(backend):
    def losses(backend):
        inputs, guide = related(48, 16, 20)
        weight = torch.eye(16, device=DEVICE, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        loss = simreg.SimilarityLoss(backend=backend)
        history = []
        for _ in range(5):
            optimizer.zero_grad()
            value = loss((inputs @ weight).tanh(), guide)
            value.backward()
            optimizer.step()
            history.append(value.item())
        return history

    fused = losses(backend)
    assert fused == pytest.approx(losses("reference"), rel=1e-4)
    assert fused[-1] < fused[0] - 0.5
