"""The pytest-benchmark suite: every contender on every shape, forward and forward plus backward."""

from functools import cache, lru_cache
from importlib.util import find_spec

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture

from bench.loss import machine
from bench.loss.cases import CPU_CASES, GPU_CASES, Case, inputs
from bench.loss.contenders import CONTENDERS, Contender, true_values
from bench.loss.machine import DEVICE, DTYPE, ON_GPU
from bench.loss.memory import peak_bytes

CASES = GPU_CASES if ON_GPU else CPU_CASES
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 3e-2}[DTYPE]
# A contender is left out where its matrix products alone would take longer than this.
LIMIT_SECONDS = 1 if ON_GPU else 7


def label(case: Case, contender: Contender, backward: bool) -> str:
    """A name that `-k` can match, such as coscor_2560x768_dense_compiled_backward."""
    words = f"{case.name} {contender.name} {'backward' if backward else 'forward'}"
    return words.lower().replace(" × ", "x").replace(",", "").replace(" ", "_")


def entries() -> list[object]:
    return [
        pytest.param(case, contender, backward, id=label(case, contender, backward))
        for case in CASES
        for backward in (False, True)
        for contender in CONTENDERS
        if case.measure in contender.measures and (contender.has_gradient or not backward)
    ]


def rounds(seconds: float, backward: bool) -> int:
    """On a CPU the first few calls pay for fresh pages, so it takes several more to see a clean one."""
    least = 1 if seconds > 2 else 3 if seconds > 0.7 or not backward else 7
    return max(least, int((0.1 if ON_GPU else 1 if backward else 0.2) / seconds))


copy_rate = cache(machine.copy_rate)


@cache
def product_rate(case: Case) -> float:
    """Taken again for each shape, because a shared machine's speed drifts. The report uses the best."""
    return machine.product_rate()


@lru_cache(maxsize=1)
def data(case: Case) -> tuple[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]:
    tensors = inputs(case, DEVICE, DTYPE)
    return tensors, true_values(case, *tensors)


@pytest.mark.parametrize(("case", "contender", "backward"), entries())
def test_loss(benchmark: BenchmarkFixture, case: Case, contender: Contender, backward: bool) -> None:
    if contender.library and not find_spec(contender.library):
        pytest.skip(f"{contender.name} is not installed")
    expected = contender.flops(case) / product_rate(case)
    if expected > LIMIT_SECONDS:
        pytest.skip(f"would take over {LIMIT_SECONDS} s")
    tensors, truth = data(case)
    run, values = contender.prepare(case, *tensors), []

    def call() -> None:
        result = run.forward()
        if backward:
            torch.autograd.grad(result.sum(), run.leaves)
        values[:] = [result.detach()]

    try:
        peak, estimate = peak_bytes(call, DEVICE), expected * (1.3 if backward else 0.7)
        if ON_GPU or expected < 0.15:  # Overhead matters here, and so does a library's one-off workspace.
            peak, estimate = peak_bytes(call, DEVICE), machine.seconds(call)
    except torch.OutOfMemoryError:
        pytest.skip("out of memory")
    torch.testing.assert_close(values[0].double(), truth, rtol=TOLERANCE, atol=0)

    benchmark.pedantic(machine.finished(call), rounds=rounds(estimate, backward))
    benchmark.extra_info.update(
        case=case.name, contender=contender.name, backward=backward, peak_bytes=peak,
        least_flops=case.least_flops(), least_bytes=case.least_bytes(DTYPE),
        product_rate=product_rate(case), copy_rate=copy_rate(),
    )  # fmt: skip
