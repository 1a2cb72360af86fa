"""The loss among PyTorch's other machinery."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor import config as inductor_config
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import simreg
from simreg_kernels.measures import Measure
from tests.kernels.oracle import DEVICE, error, expected, random_mask, related

OPERATORS = torch.ops.simreg


@pytest.fixture(autouse=True)
def registered_and_uncompiled():
    assert simreg.coscor
    torch.compiler.reset()


def value_and_grad(function, z, *others):
    z = z.detach().requires_grad_()
    value = function(z, *others)
    value.backward()
    return value.detach(), z.grad


@pytest.mark.parametrize(
    ("backend", "route", "masked"),
    [("torch", "auto", True), ("torch", "moments", False), ("triton", "moments", True)],
)
def test_opcheck(backend, route, masked):
    z, h = related(20)
    mask = random_mask(20) if masked else None
    options = (backend, int(Measure.PEARSON), route, True, False)
    torch.library.opcheck(OPERATORS.similarity.default, ([z.clone().requires_grad_()], [h], mask, *options))
    values, state = OPERATORS.similarity([z], [h], mask, *options)
    torch.library.opcheck(OPERATORS.similarity_backward.default, (values, [z], [h], mask, state, *options))


def test_the_operator_refuses_to_drop_a_gradient():
    z, h = related(20)
    with pytest.raises(ValueError, match="h requires a gradient"):
        OPERATORS.similarity([z], [h.requires_grad_()], None, "torch", 0, "auto", True, False)


# With nothing around the operator Inductor builds no C++, so it need not probe the compiler either.
@inductor_config.patch({"cpp.vec_isa_ok": True})
def test_one_compilation_serves_every_row_count(backend, small_chunks):
    def similarity(z, h, mask):
        return simreg.coscor(z, h, mask, backend=backend)

    # A second graph comes from Inductor's cache, which replays its guards. Interpreted, that takes too long.
    for _ in range(2 if backend == "torch" else 1):
        torch.compiler.reset()
        counter = CompileCounterWithBackend("inductor")
        compiled = torch.compile(similarity, backend=counter, fullgraph=True, dynamic=True)
        for count in (11, 30, 100):  # Times three rows: both routes, in one chunk and in several.
            z, h = (x.view(3, count, -1).clone() for x in related(3 * count))
            mask = random_mask(3, count, share=0.9)
            value, grad = value_and_grad(compiled, z, h, mask)
            want_value, want_grad, _ = expected(z, h, mask, Measure.PEARSON)
            assert error(value, want_value) < 2e-5
            assert error(grad, want_grad) < 2e-3
        assert counter.frame_count == 1


def test_compiled_layers_of_mixed_widths():
    loss = simreg.SimilarityLoss()

    def total(z, h):
        values = simreg.cka([z, z[:, :5], 2 * z + 1], [h, h, h])
        return values[0] + 2 * values[1] + 3 * values[2] + loss(z, h)

    compiled = torch.compile(total, backend="aot_eager", fullgraph=True)
    for count in (20, 33, 300):
        torch.testing.assert_close(
            value_and_grad(compiled, *related(count)), value_and_grad(total, *related(count))
        )


@pytest.mark.parametrize("count", [40, 270])
def test_autocast_changes_no_bit(count, backend):
    z, h = related(count)
    loss = simreg.SimilarityLoss(backend=backend)
    with torch.autocast(DEVICE, dtype=torch.bfloat16):
        under_autocast = value_and_grad(loss, z, h)
    assert all(map(torch.equal, under_autocast, value_and_grad(loss, z, h)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_bit(reentrant, backend):
    def loss(z, h):
        return simreg.coscor(z.tanh(), h, backend=backend)

    z, h = related(30)
    checkpointed = value_and_grad(lambda *pair: checkpoint(loss, *pair, use_reentrant=reentrant), z, h)
    assert all(map(torch.equal, checkpointed, value_and_grad(loss, z, h)))


def test_a_second_derivative_raises(backend):
    z, h = related(20)
    value = simreg.coscor(z.requires_grad_(), h, backend=backend)
    (grad,) = torch.autograd.grad(value, z, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        (value + grad.square().sum()).backward()


@pytest.mark.parametrize("function", [simreg.coscor, simreg.cka])
def test_the_reference_has_a_second_derivative(function):
    z, h = (x.requires_grad_() for x in related(6, 3, 2, dtype=torch.float64))
    assert torch.autograd.gradgradcheck(lambda z, h: function(z, h, backend="reference"), (z, h))


def test_forward_mode_raises():
    z, h = related(20)
    with pytest.raises(RuntimeError, match="functorch transforms"):
        torch.func.jvp(lambda z: simreg.coscor(z, h), (z,), (torch.ones_like(z),))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        simreg.coscor(forward_ad.make_dual(z, torch.ones_like(z)), h)


def test_changing_an_input_before_backward_raises():
    z, h = related(20)
    value = simreg.coscor(z.requires_grad_(), h)
    h += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


@pytest.mark.parametrize("layers", [1, 3])
def test_a_traced_step_holds_the_operators_and_replays_to_the_eager_bits(layers):
    def step(z, h):
        value = simreg.coscor([*z], [*h]).sum()
        return value, *torch.autograd.grad(value, z)

    first, second = torch.randn(2, 2, layers, 20, 8, generator=torch.Generator().manual_seed(0))
    traced = make_fx(step)(first[0].requires_grad_(), first[1])
    arguments = second[0].requires_grad_(), second[1]
    assert all(map(torch.equal, traced(*arguments), step(*arguments)))
