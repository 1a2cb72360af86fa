import copy

import pytest
import torch

from examples import toy
from simreg import Regularizer
from simreg.cli.main import main
from simreg.models import cpu_products
from simreg.models.cpu_products import Float32Products, fast_products, onednn_linear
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
    def pretend(has_it):
        monkeypatch.setattr(cpu_products, "_has_avx512", lambda: True)
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_it)

    return pretend


@pytest.mark.parametrize(
    ("width", "has_it", "wanted"), [(256, True, "bf16-mixed"), (256, False, "fp32"), (128, True, "fp32")]
)
def test_a_cpu_takes_bf16_only_for_a_wide_model_and_with_the_instructions(
    cpu_with_bf16, width, has_it, wanted
):
    cpu_with_bf16(has_it)
    assert default_precision(width) == wanted


def test_a_build_without_onednn_as_on_apple_silicon_trains(monkeypatch, small):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    assert default_precision(768) == "fp32"
    keys = "model={layers: 1, width: 256}", "bias=null", "method=none", "baseline=false", "train.max_steps=1"
    assert main(["train", "small.yaml", *keys, "precision=bf16-mixed"]) == 0


def test_windows_gets_one_sentence(monkeypatch, capsys):
    monkeypatch.setattr("sys.platform", "win32")
    assert main(["train", "demo"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "WSL" in line


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("has_bias", [True, False])
def test_onednn_s_layer_has_torch_s_first_and_second_derivatives(has_bias):
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(24, 40, has_bias), torch.randn(3, 24, 7, requires_grad=True)

    def derivatives(forward):
        output = forward(layer, rows.mT).tanh()
        (slope,) = torch.autograd.grad(output.sum(), rows, create_graph=True)
        return output, slope, *torch.autograd.grad(slope.square().sum(), [rows, *layer.parameters()])

    torch.testing.assert_close(
        derivatives(onednn_linear), derivatives(torch.nn.Linear.forward), rtol=1e-4, atol=1e-4
    )


def test_a_run_that_chose_bf16_scores_in_float32_and_lends_its_choice(cpu_with_bf16, small, capsys):
    command = ["train", "small.yaml", "model={layers: 1, width: 256}", "bias=null", "method=none"]
    seen = set()

    def note(module, _, output):
        if isinstance(module, torch.nn.Linear) and output.shape[-1] == 2:
            seen.add((torch.is_grad_enabled() and module.training, output.dtype))

    cpu_with_bf16(True)
    with torch.nn.modules.module.register_module_forward_hook(note):
        assert main([*command, "train.max_steps=2"]) == 0
    assert seen == {(True, torch.bfloat16), (False, torch.float32)}
    assert "in bf16-mixed" in capsys.readouterr().err

    cpu_with_bf16(False)
    assert main([*command, "train.max_steps=2", "output=other", "--reuse", "run"]) == 0
    assert "baseline: the same as" in capsys.readouterr().err
