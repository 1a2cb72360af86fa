"""Degenerate input, masks, layouts and lists of layers."""

import pytest
import torch

import simreg
from simreg_kernels.dispatch import similarity
from simreg_kernels.measures import Measure
from tests.kernels.oracle import DEVICE, actual, assert_matches, error, expected, random_mask, related

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")

REFERENCE = ("reference", "auto")


def flat_rows(kind, dtype=torch.float32):
    row = related(1, 40)[0]
    rows = {
        "equal": row.repeat(30, 1),
        "zero": torch.zeros(30, 40),
        "parallel": row * torch.linspace(0.1, 9, 30, device=DEVICE)[:, None],
        "orthogonal": torch.eye(30, 40),
        "lone": torch.cat([row, row.new_zeros(29, 40)]),
    }[kind]
    return rows.to(DEVICE, dtype)


NO_VARIANCE = [
    ("equal", Measure.PLAIN_CKA, torch.float32),
    ("zero", Measure.FROBENIUS, torch.float32),
    ("parallel", Measure.PEARSON, torch.float32),
    ("orthogonal", Measure.PEARSON, torch.bfloat16),
    ("lone", Measure.PEARSON, torch.bfloat16),
    ("lone", Measure.UNBIASED_CKA, torch.float32),
]


def assert_zero(results):
    for result in results:
        assert not result.any()


@pytest.mark.parametrize(("kind", "measure", "dtype"), NO_VARIANCE)
def test_no_variance_gives_zero(kind, measure, dtype, path):
    assert_zero(actual(flat_rows(kind, dtype), related(30, dtype=dtype)[1], None, measure, path))


@pytest.mark.parametrize("measure", [Measure.PEARSON, Measure.UNBIASED_CKA])
def test_orthogonal_rows_give_zero_at_any_count(measure):
    """Which way the sums round depends on the count and on the processor."""
    for count in (*range(4, 130), 200, 500):
        rows = torch.eye(count, device=DEVICE)
        assert_zero(actual(rows, related(count)[1], None, measure, ("torch", "moments")))


@pytest.mark.parametrize("kind", ["equal", "zero", "orthogonal", "lone"])
@pytest.mark.parametrize("measure", [Measure.PEARSON, Measure.UNBIASED_CKA])
def test_no_variance_gives_zero_in_the_reference(kind, measure):
    assert_zero(actual(related(30)[0], flat_rows(kind), None, measure, REFERENCE))


@pytest.mark.parametrize("backend", ["reference", "torch", "triton"])
@pytest.mark.parametrize(
    ("count", "measure"),
    [(0, Measure.PEARSON), (1, Measure.PLAIN_CKA), (2, Measure.PEARSON), (3, Measure.UNBIASED_CKA)],
)
def test_too_few_rows_give_zero(count, measure, backend):
    assert_zero(actual(*related(count), None, measure, (backend, "auto")))


@pytest.mark.parametrize("measure", [Measure.PEARSON, Measure.FROBENIUS, Measure.UNBIASED_CKA])
def test_the_fewest_rows_that_count(measure, backend):
    assert_matches(*related(measure.min_rows), None, measure, (backend, "auto"))


def test_everything_masked_gives_zero(path):
    z, h = related(20)
    assert_zero(actual(z * torch.nan, h, random_mask(20, share=0), Measure.PEARSON, path))


def test_a_zero_row_gets_no_gradient(path):
    z, h = related(20)
    z[4] = 0
    _, grad, _ = actual(z, h, None, Measure.FROBENIUS, path)
    assert not grad[4].any()
    assert error(grad, expected(z, h, None, Measure.FROBENIUS)[1]) < 2e-3


@pytest.mark.parametrize("measure", [Measure.PEARSON, Measure.UNBIASED_CKA])
def test_masked_rows_change_no_bit(measure, path):
    z, h = related(40)
    mask = random_mask(40)
    clean = actual(z, h, mask, measure, path)
    z[~mask], h[~mask] = torch.nan, torch.inf
    dirty = actual(z, h, mask, measure, path)
    assert all(map(torch.equal, clean, dirty))
    assert_zero(grad[~mask] for grad in dirty[1:])


@pytest.mark.parametrize(
    ("poison", "measure"), [(torch.nan, Measure.PEARSON), (torch.inf, Measure.PLAIN_CKA)]
)
def test_a_bad_live_row_reaches_value_and_gradient(poison, measure, path):
    z, h = related(20)
    mask = torch.arange(20, device=DEVICE) < 15
    h[2, 5] = poison
    value, grad, _ = actual(z, h, mask, measure, path)
    assert value.isnan()
    assert grad[mask].isnan().all()
    assert not grad[~mask].any()


@pytest.mark.parametrize("backend", ["reference", "torch", "triton"])
@pytest.mark.parametrize("count", [1, 20])
def test_a_nan_is_not_hidden_by_a_flat_side(count, backend):
    z, h = related(count)
    z[0] = torch.nan
    assert simreg.coscor(z, h * 0, backend=backend).isnan()


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, 0], lambda x: x[:, 1:, ::2], lambda x: x[:, 0].T.contiguous().T],
    ids=["first token", "sliced", "transposed"],
)
def test_strided_input(view, backend):
    z, h = (view(x.view(20, 3, -1)) for x in related(60))
    mask = random_mask(*z.shape[:-1], 2)[..., 0]
    assert_matches(z, h, mask, Measure.PEARSON, (backend, "auto"))


def test_an_attention_mask_on_a_batch(backend):
    z, h = (x.view(4, 10, -1) for x in related(40))
    assert_matches(z, h, random_mask(4, 10).long(), Measure.UNBIASED_CKA, (backend, "auto"))


def test_layers_of_mixed_shapes_keep_their_order(path):
    shapes = [(30, 24, 40), (30, 8, 40), (30, 24, 40), (30, 24, 40)]
    zs, hs = zip(*(related(*shape, seed=seed) for seed, shape in enumerate(shapes)), strict=True)
    zs = [*zs[:3], torch.cat([zs[3], zs[3]], dim=1)[:, :24]]  # The same shape with another stride.
    zs = [z.requires_grad_() for z in zs]
    weights = torch.tensor([1.0, -2.0, 3.0, 0.5], device=DEVICE)
    values = similarity(zs, hs, None, Measure.PEARSON, *path)
    grads = torch.autograd.grad(values @ weights, zs)
    for z, h, value, grad, weight in zip(zs, hs, values, grads, weights.tolist(), strict=True):
        want_value, want_grad, _ = expected(z, h, None, Measure.PEARSON)
        assert error(value, want_value) < 2e-5
        assert error(grad, weight * want_grad) < 2e-3


def test_a_gradient_for_h_alone(path):
    z, h = related(30, 140, 20)
    value = similarity(z, h.requires_grad_(), None, Measure.PEARSON, *path)
    assert error(torch.autograd.grad(value, h)[0], expected(z, h, None, Measure.PEARSON)[2]) < 2e-3


def test_backward_twice_leaves_inputs_and_result_alone(path, small_chunks):
    z, h = related(130)
    before = z.clone(), h.clone()
    value = similarity(z.requires_grad_(), h, None, Measure.PEARSON, *path)
    (first,), (second,) = (torch.autograd.grad(value, z, retain_graph=True) for _ in range(2))
    assert torch.equal(first, second)
    assert all(map(torch.equal, before, (z, h)))
