"""Tests that `test_process_group.py` runs in two gloo ranks at once."""

import os
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import simreg
from simreg_kernels.measures import Measure
from tests.kernels import oracle
from tests.kernels.oracle import BOUNDS, OPTIONS, error, expected


@pytest.fixture(scope="module", autouse=True)
def two_ranks():
    rank, store = int(os.environ["RANK"]), os.environ["STORE"]
    dist.init_process_group("gloo", store, timedelta(minutes=10), world_size=2, rank=rank)
    yield
    dist.destroy_process_group()


def related(*args, **kwargs):
    return [x.cpu() for x in oracle.related(*args, **kwargs)]


def own(x, first_count):
    return x[first_count:] if dist.get_rank() else x[:first_count]


def loss_of(measure, **options):
    return simreg.SimilarityLoss(
        direction="away", weight=1, process_group=dist.group.WORLD, **OPTIONS[measure], **options
    )


def check(z, h, first_count, measure, exchange, mask=None, function=None):
    """Rank 0 holds the first rows, rank 1 the rest."""
    function = loss_of(measure) if function is None else function
    pair = [own(x, first_count).clone().requires_grad_() for x in (z, h)]
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        value = function(*pair, None if mask is None else own(mask, first_count))
    assert ("moments" if all_reduce.called else "rows") == exchange
    want_value, *want_grads = expected(z, h, mask, measure)
    value_bound, grad_bound = BOUNDS[z.dtype]
    assert error(value, want_value) < value_bound
    for grad, want in zip(torch.autograd.grad(value, pair), want_grads, strict=True):
        assert grad.shape == own(want, first_count).shape
        assert (grad / 2 - own(want, first_count)).norm() < grad_bound * want.norm()


@pytest.mark.parametrize(("count", "exchange"), [(40, "rows"), (400, "moments")])
@pytest.mark.parametrize("measure", Measure)
def test_unequal_counts(measure, count, exchange):
    z, h = related(count, 64, 48, mean_cosine=0.99)
    mask = oracle.random_mask(count, share=0.8).cpu()
    z[~mask] = torch.nan
    check(z, h, count // 4, measure, exchange, mask)


def test_a_rank_with_no_rows():
    for measure in (Measure.PEARSON, Measure.UNBIASED_CKA):
        for count, exchange in ((20, "rows"), (200, "moments")):
            check(*related(count), 0, measure, exchange)
            check(*related(count), 10, measure, exchange, mask=torch.arange(count) >= 10)


def test_ranks_with_other_means_and_scales():
    z, h = related(500, 300, 100, dtype=torch.float64)
    z[:100] = (z[:100] + 1) * 40
    z[7] = 0
    for measure in Measure:
        check(z, h, 100, measure, "moments")
        check(z.float() * 1e-24, h.float() * 1e5, 100, measure, "moments")


def test_half_precision():
    check(*related(50, dtype=torch.bfloat16), 20, Measure.PEARSON, "rows")
    check(*related(300, dtype=torch.bfloat16), 20, Measure.PEARSON, "moments")


def test_one_long_row():
    z, h = related(200, 64, 64)
    z[3] *= 1e4
    check(z, h, 50, Measure.UNBIASED_CKA, "moments")


@pytest.mark.parametrize("measure", Measure)
def test_the_triton_kernels_exchange_moments(measure, small_chunks):
    pytest.importorskip("triton")
    triton_loss = loss_of(measure, backend="triton")
    z, h = related(200, mean_cosine=0.99)
    mask = oracle.random_mask(200, share=0.9).cpu()
    z[~mask] = torch.nan
    check(z, h, 30, measure, "moments", mask, triton_loss)
    z, h = related(120)
    z[:50] = (z[:50] + 1) * 5
    z[7] = 0
    check(z * 1e-24, h * 1e5, 50, measure, "moments", function=triton_loss)
    check(z.bfloat16(), h.bfloat16(), 0, measure, "moments", function=triton_loss)


def test_layers_share_the_triton_kernels_exchanges_though_one_rank_wants_no_gradient():
    pytest.importorskip("triton")
    pairs = [related(100, seed=seed) for seed in range(2)]
    zs, hs = ([own(pair[side], 30) for pair in pairs] for side in (0, 1))
    zs = [z.requires_grad_(dist.get_rank() == 1) for z in zs]
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        values = simreg.coscor(zs, hs, backend="triton", process_group=dist.group.WORLD)
    wanted = [expected(*pair, None, Measure.PEARSON) for pair in pairs]
    assert all_reduce.call_count == 1 and error(values, torch.stack([want[0] for want in wanted])) < 2e-5
    if dist.get_rank() == 1:
        for grad, want in zip(torch.autograd.grad(values.sum(), zs), wanted, strict=True):
            assert error(grad / 2, own(want[1], 30)) < 2e-3


def test_the_reference_exchanges_rows():
    check(*related(200), 50, Measure.PEARSON, "rows", function=loss_of(Measure.PEARSON, backend="reference"))


def test_degenerate_rows():
    coscor = partial(simreg.coscor, process_group=dist.group.WORLD)
    for count in (0, 2, 20, 200):
        z, h = related(count)
        flat = own(torch.ones_like(z), 1).requires_grad_()
        value = coscor(flat, own(h, 1))
        assert value == 0
        assert not torch.autograd.grad(value, flat)[0].any()
        z[-1:] = torch.nan
        assert coscor(own(z, 1), own(h, 1)).isnan() == (count > 0)


def test_layers_that_take_different_exchanges():
    pairs = [
        related(*shape, seed=seed) for seed, shape in enumerate([(20, 24, 40), (200, 8, 8), (30, 50, 9)])
    ]
    zs, hs = ([own(pair[side], 9) for pair in pairs] for side in (0, 1))
    # Only one rank wants a gradient, and only that rank runs a backward pass.
    zs = [z.requires_grad_(dist.get_rank() == 1) for z in zs]
    values = simreg.cka(zs, hs, process_group=dist.group.WORLD)
    wanted = [expected(*pair, None, Measure.UNBIASED_CKA) for pair in pairs]
    assert error(values, torch.stack([want[0] for want in wanted])) < 2e-5
    if dist.get_rank() == 1:
        for grad, want in zip(torch.autograd.grad(values.sum(), zs), wanted, strict=True):
            assert error(grad / 2, own(want[1], 9)) < 2e-3


def test_ddp_gets_the_gradient_of_the_global_batch():
    for count in (20, 200):
        inputs, guide = related(count, dtype=torch.float64)
        torch.manual_seed(0)
        model = torch.nn.Linear(24, 30, dtype=torch.float64)
        (want,) = torch.autograd.grad(oracle.dense_value(model(inputs), guide, Measure.PEARSON), model.weight)
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        loss_of(Measure.PEARSON)(parallel(own(inputs, 7)), own(guide, 7)).backward()
        assert error(model.weight.grad, want) < 1e-9


def test_compiled_code_may_call_it():
    compiled = torch.compile(loss_of(Measure.PEARSON), backend="aot_eager")
    check(*related(200), 50, Measure.PEARSON, "moments", function=compiled)


def test_a_second_derivative_raises():
    for count in (20, 200):
        z, h = (own(x, 9).requires_grad_() for x in related(count))
        (grad,) = torch.autograd.grad(loss_of(Measure.PEARSON)(z, h), z, create_graph=True)
        with pytest.raises(RuntimeError, match="no second derivative"):
            grad.square().sum().backward()


def test_ranks_that_disagree_all_raise():
    z, h = related(20)
    with pytest.raises(ValueError, match=r"z \(24, torch.float32\).* on rank 0, and z \(24, torch.float16\)"):
        loss_of(Measure.PEARSON)(z.half() if dist.get_rank() else z, h)
