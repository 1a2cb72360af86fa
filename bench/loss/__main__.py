"""Time and peak memory of the loss beside everything else that computes it: python -m bench.loss"""

import argparse
import sys
from itertools import product
from pathlib import Path

import pytest
import torch

from bench.loss import machine, report
from bench.loss.cases import Case, inputs
from bench.loss.contenders import COMPILED


def compile_contenders() -> None:
    for tokens, options in product((1024, 64), ({}, {"layers": 2}, {"measure": "cka"})):
        case = Case(tokens, **options)
        for contender in COMPILED:
            run = contender.prepare(case, *inputs(case, machine.DEVICE, machine.DTYPE))
            torch.autograd.grad(run.forward().sum(), run.leaves)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.loss",
        description=__doc__,
        epilog="Other arguments go to pytest: -k 2560x768_simreg",
    )
    parser.add_argument(
        "--output", type=Path, default=Path("runs/bench"), help="gets loss.md, .png and .json"
    )
    parser.add_argument("--compile-only", action="store_true", help="fill torch.compile's cache, and stop")
    arguments, for_pytest = parser.parse_known_args()
    if arguments.compile_only:
        compile_contenders()
        return 0

    arguments.output.mkdir(parents=True, exist_ok=True)
    results, suite = arguments.output / "loss.json", Path(__file__).with_name("suite.py")
    status = pytest.main([str(suite), "-q", "--benchmark-quiet", f"--benchmark-json={results}", *for_pytest])
    if results.exists() and results.stat().st_size:
        print(report.write(results, machine.describe()))
        print(f"Saved as {results.with_suffix('.md')} and {results.with_suffix('.png')}")
    return status


if __name__ == "__main__":
    sys.exit(main())
