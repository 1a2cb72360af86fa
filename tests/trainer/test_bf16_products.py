import copy

import pytest
import torch

from examples import toy
from simreg import Regularizer
from simreg.cli.main import main
from simreg.training import bf16_products
from simreg.training.bf16_products import Float32Products, fast_products
from simreg.training.ds_config import default_precision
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


@pytest.fixture
def cpu_with_bf16(monkeypatch):
    """Returns a function that sets the speed-up which this CPU seems to have. The layer really runs."""
    real = bf16_products._seconds

    def pretend(speed_up):
        def seconds(layer, states, in_bf16):
            assert real(layer, states[:1, :4], in_bf16) > 0
            return 1 / speed_up if in_bf16 else 1

        monkeypatch.setattr(bf16_products, "_seconds", seconds)
        bf16_products.pays_off.cache_clear()

    monkeypatch.setattr(bf16_products, "_has_bf16_instructions", lambda: True)
    yield pretend
    bf16_products.pays_off.cache_clear()


@pytest.mark.parametrize(
    ("width", "speed_up", "wanted"), [(256, 2, "bf16-mixed"), (256, 1.1, "fp32"), (128, 2, "fp32")]
)
def test_a_cpu_takes_bf16_only_for_a_wide_model_and_a_clear_gain(cpu_with_bf16, width, speed_up, wanted):
    cpu_with_bf16(speed_up)
    before = torch.get_rng_state()
    assert default_precision(width) == wanted
    assert torch.get_rng_state().equal(before)


def test_a_cpu_without_the_instructions_stays_in_float32(cpu_with_bf16, monkeypatch):
    cpu_with_bf16(2)
    monkeypatch.setattr(bf16_products, "_has_bf16_instructions", lambda: False)
    assert default_precision(768) == "fp32"


def test_a_run_that_chose_bf16_scores_in_float32_and_lends_its_choice(cpu_with_bf16, small, capsys):
    command = ["train", "small.yaml", "model={layers: 1, width: 256}", "bias=null", "method=none"]
    seen = set()

    def note(module, _, output):
        if isinstance(module, torch.nn.Linear) and output.shape[-1] == 2:
            seen.add((torch.is_grad_enabled() and module.training, output.dtype))

    cpu_with_bf16(2)
    with torch.nn.modules.module.register_module_forward_hook(note):
        assert main([*command, "train.max_steps=2"]) == 0
    assert seen == {(True, torch.bfloat16), (False, torch.float32)}
    assert "in bf16-mixed" in capsys.readouterr().err

    cpu_with_bf16(0.5)
    assert main([*command, "train.max_steps=2", "output=other", "--reuse", "run"]) == 0
    assert "baseline: the same as" in capsys.readouterr().err
