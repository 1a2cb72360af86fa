"""The headline ratios, timed in turn so that drift cancels: python -m bench.loss.ratios"""

import argparse
from collections.abc import Callable
from statistics import median

import torch

from bench.loss import machine
from bench.loss.cases import Case, inputs
from bench.loss.contenders import COMPILED, DENSE, SIMREG, Contender, true_values

# A case, SimReg's dtype, and the contender, which gets float32.
COMPARISONS = [
    (Case(64), torch.float32, DENSE),
    (Case(64, layers=5), torch.float32, DENSE),
    (Case(2560), torch.float32, DENSE),
    (Case(2560), torch.float32, COMPILED[1]),
    (Case(8192), torch.float32, COMPILED[1]),
    (Case(8192), torch.bfloat16, SIMREG),
]


def step(contender: Contender, case: Case, dtype: torch.dtype) -> tuple[Callable[[], object], float]:
    """Forward plus backward, warmed up, and the value's largest error."""
    tensors = inputs(case, machine.DEVICE, dtype)
    run = contender.prepare(case, *tensors)
    values = run.forward()
    torch.autograd.grad(values.sum(), run.leaves)
    error = (values.detach() - true_values(case, *tensors)).abs().max().item()
    return lambda: torch.autograd.grad(run.forward().sum(), run.leaves), error


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loss.ratios", description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="of timing, for each row")
    seconds = parser.parse_args().seconds
    print(f"{machine.describe()}. Medians, forward plus backward.\n")
    print("| Tokens × width | Against | SimReg ms | Other ms | Speed-up | Error of the value |")
    print("|---|---|--:|--:|--:|--:|")
    for case, dtype, contender in COMPARISONS:
        (ours, error), (other, _) = step(SIMREG, case, dtype), step(contender, case, torch.float32)
        pairs, spent = [], 0.0
        while spent < seconds:
            pairs.append((machine.seconds(ours), machine.seconds(other)))
            spent += sum(pairs[-1])
        times = " | ".join(f"{median(each) * 1e3:,.2f}" for each in zip(*pairs, strict=True))
        name, against = (
            (f"{case.name}, bf16", "float32") if contender is SIMREG else (case.name, contender.name)
        )
        print(
            f"| {name} | {against} | {times} | {median(b / a for a, b in pairs):.2f} | {error:.0e} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
