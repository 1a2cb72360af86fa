"""The pytest-benchmark suite: every contender on every shape, forward and forward plus backward."""

from functools import cache, lru_cache, partial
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


def label(case: Case, contender: Contender) -> str:
    """A name that `-k` can match, such as coscor_2560x768_dense_compiled."""
    return f"{case.name} {contender.name}".lower().replace(" × ", "x").replace(",", "").replace(" ", "_")


def entries() -> list[object]:
    return [
        pytest.param(case, contender, id=label(case, contender))
        for case in CASES
        for contender in CONTENDERS
        if case.measure in contender.measures
    ]


def rounds(seconds: float) -> int:
    """On a CPU the first few calls pay for fresh pages, so it takes several more to see a clean one."""
    least = 1 if seconds > 2 else 3 if seconds > 0.7 else 7
    return max(least, int((0.1 if ON_GPU else 0.7) / seconds))


copy_rate = cache(machine.copy_rate)


@cache
def product_rate(case: Case) -> float:
    """Taken again for each shape, because a shared machine's speed drifts. The report uses the best."""
    return machine.product_rate()


@lru_cache(maxsize=1)
def data(case: Case) -> tuple[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]:
    tensors = inputs(case, DEVICE, DTYPE)
    return tensors, true_values(case, *tensors)


@pytest.mark.parametrize(("case", "contender"), entries())
def test_loss(benchmark: BenchmarkFixture, case: Case, contender: Contender) -> None:
    if contender.library and not find_spec(contender.library):
        pytest.skip(f"{contender.name} is not installed")
    expected = contender.flops(case) / product_rate(case)
    if expected > LIMIT_SECONDS:
        pytest.skip(f"would take over {LIMIT_SECONDS} s")
    tensors, truth = data(case)
    run, values = contender.prepare(case, *tensors), []

    def call(backward: bool) -> None:
        result = run.forward()
        if backward:
            torch.autograd.grad(result.sum(), run.leaves)
        values[:] = [result.detach()]

    forward, both = partial(call, False), partial(call, contender.has_gradient)
    try:
        if ON_GPU or expected < 0.15:  # Overhead matters here, and so does a library's one-off workspace.
            both()
            expected = machine.seconds(both)
        forward_bytes, peak = peak_bytes(forward, DEVICE), peak_bytes(both, DEVICE)
    except torch.OutOfMemoryError:
        pytest.skip("out of memory")
    torch.testing.assert_close(values[0].double(), truth, rtol=TOLERANCE, atol=0)

    # The two passes take turns. Timed apart, a drift in the machine's speed can make the shorter look longer.
    forward_seconds: list[float] = []
    benchmark.pedantic(
        machine.finished(both),
        setup=lambda: forward_seconds.append(machine.seconds(forward)),
        rounds=rounds(expected),
    )
    benchmark.extra_info.update(
        replayed_seconds=machine.replayed_seconds(both) if ON_GPU and contender.fits_a_graph(case) else None,
        case=case.name, contender=contender.name, backward=contender.has_gradient, peak_bytes=peak,
        forward_seconds=min(forward_seconds), forward_bytes=forward_bytes,
        least_flops=case.least_flops(), least_bytes=case.least_bytes(DTYPE),
        product_rate=product_rate(case), copy_rate=copy_rate(),
    )  # fmt: skip
