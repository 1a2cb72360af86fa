import copy

import pytest
import torch

from examples import toy
from simreg import Regularizer
from simreg.training.bf16_products import Float32Products, fast_products
from tests.integrations.oracle import model_without_dropout


def test_a_product_is_the_exact_one_rounded_once():
    a, b = torch.randint(-9, 9, (2, 40, 40), generator=torch.Generator().manual_seed(0)).bfloat16()
    with Float32Products():
        found = a @ b
    assert found.dtype == torch.bfloat16 and found.equal((a.double() @ b.double()).bfloat16())


@pytest.mark.parametrize("only_attention_backward", [False, True])
def test_a_step_is_as_close_to_float64_as_torch_s_own_bf16(only_attention_backward):
    exact, batch = model_without_dropout(), torch.utils.data.default_collate(toy.load_rows(8))

    def gradient(model):
        Regularizer(model, []).backward(batch)
        return torch.cat([parameter.grad.double().flatten() for parameter in model.parameters()])

    native, widened = (copy.deepcopy(exact).bfloat16() for _ in range(2))
    wanted = gradient(exact)
    with Float32Products(only_attention_backward):
        error = (gradient(widened) - wanted).norm()
    assert error < 1.5 * (gradient(native) - wanted).norm() < 0.2 * wanted.norm()


@pytest.mark.parametrize(
    ("capability", "instructions", "accepted", "widened"),
    [("AVX2", False, False, True), ("AVX512", False, True, True), ("AVX512", True, True, False)],
)
def test_products_are_widened_wherever_bf16_would_be_emulated(
    monkeypatch, capability, instructions, accepted, widened
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: accepted)
    assert (torch.ops.aten.mm.default in fast_products(torch.device("cpu"), in_bf16=True).widened) == widened
