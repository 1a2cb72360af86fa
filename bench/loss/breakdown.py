"""Where the loss's time goes on a GPU, by kernel and on the host: python -m bench.loss.breakdown"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from bench.loss import machine
from bench.loss.cases import GPU_TARGET, Case, inputs
from bench.loss.contenders import COMPILED, DENSE, SIMREG, Contender

_ROUNDS = 100 if machine.ON_GPU else 1


def step(contender: Contender, case: Case) -> Callable[[], object]:
    run = contender.prepare(case, *inputs(case, machine.DEVICE, machine.DTYPE))
    return lambda: torch.autograd.grad(run.forward().sum(), run.leaves)


def host_and_whole_seconds(call: Callable[[], object]) -> tuple[float, float]:
    """Until the last launch is queued, and until the device has ended it."""
    wait, times = machine.finished(lambda: None), []
    for _ in range(2 * _ROUNDS):
        start = time.perf_counter()
        call()
        queued = time.perf_counter()
        wait()
        times.append((queued - start, time.perf_counter() - start))
    host, whole = map(median, zip(*times[_ROUNDS:], strict=True))
    return host, whole


def kernel_seconds(call: Callable[[], object]) -> dict[str, float]:
    activity = ProfilerActivity.CUDA if machine.ON_GPU else ProfilerActivity.CPU
    with profile(activities=[activity]) as recording:
        for _ in range(_ROUNDS):
            machine.finished(call)()
    kernels = [each for each in recording.key_averages() if each.device_type == DeviceType.CUDA]
    return {each.key: each.device_time_total * 1e-6 / _ROUNDS for each in kernels}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loss.breakdown", description=__doc__)
    parser.add_argument("--tokens", type=int, default=GPU_TARGET.tokens)
    parser.add_argument("--layers", type=int, default=GPU_TARGET.layers)
    arguments = parser.parse_args()
    case = Case(arguments.tokens, layers=arguments.layers)
    floor = case.least_flops() / machine.product_rate()
    calls = {each.name: step(each, case) for each in (SIMREG, DENSE, *COMPILED)}
    # The profiler leaves launches slower, so it comes last.
    times = {name: host_and_whole_seconds(call) for name, call in calls.items()}
    kernels = {name: kernel_seconds(call) for name, call in calls.items()}
    print(f"{machine.describe()}. {case.name}, forward plus backward, in µs.")
    print(f"The products alone would take {floor * 1e6:,.0f} at the rate of a large one.\n")
    print("| Contender | One call, waited for | On the host | In kernels |\n|---|--:|--:|--:|")
    for name, (host, whole) in times.items():
        cells = (f"{seconds * 1e6:,.0f}" for seconds in (whole, host, sum(kernels[name].values())))
        print(f"| {name} | {' | '.join(cells)} |")
    print("\n| SimReg's kernel | µs |\n|---|--:|")
    for name, seconds in sorted(kernels[SIMREG.name].items(), key=lambda each: -each[1]):
        print(f"| `{name.partition('<')[0]}` | {seconds * 1e6:,.1f} |")


if __name__ == "__main__":
    main()
