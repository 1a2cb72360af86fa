"""Launches, memory and arithmetic, counted rather than timed."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import simreg
from bench.loss.memory import peak_bytes
from simreg_kernels import torch_backend
from simreg_kernels.backends import Options
from simreg_kernels.measures import Measure
from tests.kernels.oracle import related

triton = pytest.importorskip("triton")
launch = pytest.importorskip("simreg_kernels.triton_backend.launch")

Z_ONLY = Options(Measure.PEARSON, "auto", z_grad=True, h_grad=False)


@pytest.fixture
def launches(monkeypatch):
    """Counts launches by kernel, and runs none."""
    counts = Counter()
    kernel_type = type(launch.pack_rows)
    monkeypatch.setattr(kernel_type, "run", lambda kernel, *_, **__: counts.update([kernel.__name__]))
    return counts


def host_code(count, layers=1, width=768, options=Z_ONLY, device="meta"):
    """Forward and backward of the Triton backend, on tensors whose values do not matter."""
    zs = [torch.empty(count, width, dtype=torch.bfloat16, device=device)] * layers
    mask = torch.empty(count, dtype=torch.bool, device=device)

    def step():
        values, state = launch.Call(zs, zs, options).forward(mask)
        return launch.Call(zs, zs, options).backward(values, state)

    return step


@pytest.mark.parametrize(("count", "total"), [(64, 9), (8192, 11)])
@pytest.mark.parametrize("layers", [1, 13])
def test_launches_do_not_grow_with_layers(count, total, layers, launches):
    # Meta tensors hold no values, so this also shows that the host reads none.
    host_code(count, layers)()
    assert launches.total() == total


def test_triton_does_no_work_for_a_side_without_gradient(launches):
    host_code(8192)()
    one_side = launches.copy()
    launches.clear()
    host_code(8192, options=Z_ONLY._replace(h_grad=True))()
    assert launches - one_side == {"moment_factor": 1, "apply_factor": 1, "finish_gradient": 1}


def test_triton_buffers_take_under_half_of_z(launches, monkeypatch):
    monkeypatch.setattr(launch, "_multiprocessors", lambda device: 132)
    with torch.no_grad():
        torch._C._set_deterministic_algorithms(False)  # Leaves the pages untouched.
        step = host_code(81920, device="cpu")
    z_bytes = 81920 * 768 * 2
    assert z_bytes < peak_bytes(step, torch.device("cpu")) < 1.5 * z_bytes


def test_torch_memory_stays_flat(small_chunks):
    z, h = (x.cpu() for x in related(8000, 96, 96))
    z.requires_grad_()
    peak = peak_bytes(lambda: torch.autograd.grad(simreg.coscor(z, h), z), z.device)
    assert z.nbytes < peak < 1.5 * z.nbytes


class Multiplications(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm_):
            self.total += args[-2].numel() * args[-1].shape[1]
        return function(*args, **(kwargs or {}))


def test_torch_uses_symmetry_and_skips_masked_rows_and_sides_without_gradient():
    z, h = related(2400, 768, 768)
    mask = torch.arange(2400, device=z.device) % 4 != 0
    unit = 1800 * 768**2
    with Multiplications() as forward:
        values, state = torch_backend.forward([z], [h], mask, Z_ONLY)
    with Multiplications() as backward:
        torch_backend.backward(values, [z], [h], mask, state, Z_ONLY)
    assert 2 * unit < forward.total < 2.4 * unit
    assert backward.total == 2 * unit
