"""Where the moment route overtakes the RSM route, beside the limit in use: python -m bench.loss.routes"""

import argparse
from functools import partial

import torch

from bench.loss import machine
from bench.loss.cases import Case, inputs
from simreg_kernels.backends import Route
from simreg_kernels.dispatch import similarity
from simreg_kernels.measures import Measure

if machine.ON_GPU:
    from simreg_kernels.triton_backend.layout import tile_limit
else:
    from simreg_kernels.torch_backend.layer import tile_limit

WIDTHS = [128, 768, 4096] if machine.ON_GPU else [32, 128, 256, 768]
MULTIPLES = (0.5, 0.75, 1, 1.25, 1.5, 2)


def step(z: torch.Tensor, h: torch.Tensor, route: Route) -> None:
    torch.autograd.grad(similarity(z, h, None, Measure.PEARSON, "auto", route), z)


def time_ratio(tokens: int, width: int) -> float:
    z, h, _ = inputs(Case(tokens, (width, width)), machine.DEVICE, machine.DTYPE)
    timed = partial(step, z[0].requires_grad_(), h[0])
    rounds = 20 if machine.ON_GPU or width < 512 else 4
    tiles, moments = (machine.best_seconds(partial(timed, route), rounds) for route in ("tiles", "moments"))
    return tiles / moments


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loss.routes", description=__doc__)
    parser.add_argument("widths", type=int, nargs="*", default=WIDTHS)
    widths = parser.parse_args().widths
    print(f"{machine.describe()}. Time on tiles over time on moments, forward plus backward.\n")
    print(f"| Width | Limit | {' | '.join(f'{multiple} × limit' for multiple in MULTIPLES)} |")
    print("|--:" * (2 + len(MULTIPLES)) + "|")
    for width in widths:
        limit = tile_limit(2 * width)
        ratios = [f"{time_ratio(round(multiple * limit), width):.2f}" for multiple in MULTIPLES]
        print(f"| {width:,} | {limit:,} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
