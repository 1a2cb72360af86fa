"""The three public names: results, signs and errors."""

import os
import subprocess
import sys

import pytest
import torch

import simreg
from simreg_kernels.backends import fused_backend
from simreg_kernels.measures import Measure
from tests.kernels.oracle import expected, related

Z, H = (x.cpu() for x in related(12, 5, 7))


@pytest.mark.parametrize(
    ("options", "measure", "factor"),
    [
        ({}, Measure.PEARSON, -10),
        ({"direction": "away", "weight": 2, "variant": "frobenius"}, Measure.FROBENIUS, 2),
        ({"measure": "cka"}, Measure.UNBIASED_CKA, -10),
        ({"measure": "cka", "unbiased": False, "direction": "away"}, Measure.PLAIN_CKA, 2),
    ],
)
def test_loss_is_signed_weighted_and_summed(options, measure, factor):
    mask = torch.arange(12) != 3
    total = expected(Z, H, mask, measure)[0] + expected(H, H, mask, measure)[0]
    loss = simreg.SimilarityLoss(**options)([Z, H], [H, H], mask)
    assert loss.item() == pytest.approx(factor * total.item(), rel=1e-5)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_result_shapes_and_dtypes(backend):
    assert simreg.coscor(Z, H, backend=backend).shape == ()
    assert simreg.coscor([Z], [H], backend=backend).shape == (1,)
    assert simreg.cka((Z, Z[:8]), (H, H[:8]), backend=backend).shape == (2,)
    assert simreg.cka(Z.half(), H.bfloat16(), backend=backend).dtype == torch.float32
    assert simreg.cka(Z, H.double(), backend=backend).dtype == torch.float64


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (
            lambda: simreg.coscor(Z, H[:5]),
            ValueError,
            r"agree in every dimension but the last: got \(12, 5\)",
        ),
        (lambda: simreg.coscor([Z], H), TypeError, "two tensors or two lists"),
        (lambda: simreg.coscor([Z, Z], [H]), ValueError, "same number of layers.*got 2 and 1"),
        (lambda: simreg.coscor([], []), ValueError, "at least one"),
        (lambda: simreg.coscor([Z, None], [H, H]), TypeError, r"z\[1\] must be a tensor"),
        (lambda: simreg.coscor(Z, H.long()), TypeError, "h must be float32.*int64"),
        (lambda: simreg.coscor(Z[0], H[0]), ValueError, "z must have shape"),
        (lambda: simreg.coscor(Z[:, :0], H), ValueError, "width > 0"),
        (lambda: simreg.coscor(Z, H.to("meta")), ValueError, "one device"),
        (lambda: simreg.coscor(Z, H, torch.ones(12)), TypeError, "mask must be boolean or integer"),
        (lambda: simreg.coscor(Z, H, [1] * 12), TypeError, "mask must be a tensor"),
        (lambda: simreg.coscor(Z, H, torch.ones(3, 4).bool()), ValueError, r"mask must have shape \(12,\)"),
        (lambda: simreg.coscor(Z, H, torch.ones(12).bool().to("meta")), ValueError, "mask is on meta"),
        (lambda: simreg.coscor(Z, H, variant="spearman"), ValueError, "variant must be one of pearson"),
        (lambda: simreg.cka(Z, H, backend="cuda"), ValueError, "backend must be one of auto"),
        (lambda: simreg.cka(Z.double(), H, backend="triton"), TypeError, "does not take float64"),
        (lambda: simreg.SimilarityLoss(measure="rsa"), ValueError, "measure must be one of"),
        (lambda: simreg.SimilarityLoss(direction="up"), ValueError, "direction must be one of"),
        (lambda: simreg.SimilarityLoss(backend="gpu"), ValueError, "backend must be one of"),
        (lambda: simreg.SimilarityLoss(weight=-1), ValueError, "direction sets the sign"),
    ],
)
def test_bad_input_names_the_cause(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def run_python(script):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


USE_THE_LOSS = """
import sys, torch
{before}
loaded = set(sys.modules)
import simreg
z = torch.randn(9, 4, requires_grad=True)
simreg.SimilarityLoss()(z, torch.randn(9, 3)).backward()
assert z.grad.any()
packages = {{name.partition(".")[0] for name in set(sys.modules) - loaded}}
assert packages - sys.stdlib_module_names <= {{"simreg", "simreg_kernels", "torch"}}, packages
assert "torch._dynamo" not in sys.modules
try:
    simreg.coscor(z, z, backend="triton")
except (ImportError, ValueError) as error:
    print(error)
"""


def test_the_loss_loads_only_torch_and_asks_for_a_gpu_for_triton():
    assert "needs tensors on a GPU" in run_python(USE_THE_LOSS.format(before=""))


def test_the_loss_works_without_triton():
    assert "needs the triton package" in run_python(
        USE_THE_LOSS.format(before="sys.modules['triton'] = None")
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton's driver must fail to start")
def test_auto_leaves_triton_where_its_driver_cannot_start(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    with pytest.warns(UserWarning, match="Install gcc"):
        backend = fused_backend.__wrapped__("auto", torch.device("cuda"), torch.float32)
    assert backend.__name__ == "simreg_kernels.torch_backend"
