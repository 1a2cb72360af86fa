"""Time and memory of a whole training step, with its guide, clipping and AdamW: python -m bench.step

The memory is all that the step holds: weights, optimizer, gradients and activations.
"""

import argparse
import gc
from collections.abc import Sequence
from functools import partial

import torch
import transformers

from bench.loss import machine
from bench.loss.machine import DEVICE, ON_GPU
from bench.loss.memory import peak_bytes
from bench.step.contenders import CONTENDERS, add_gradient, check_agreement
from bench.step.trainer import seconds_a_step
from bench.step.workload import SHAPES, TARGETS, Shape, build_batch, build_model

_TRAINER = "train.py"
_ON_A_CPU = ["textbook", "generic", "generic, replaying", _TRAINER]
_ON_A_GPU = ["textbook", "generic", "packed", "packed, recomputing", _TRAINER, "compiled"]
# The trainer reads a GPU's results after so many steps.
_GROUP = 50


def seconds_in_own_loop(way: str, shape: Shape, target: str, count: int) -> float:
    """Over the second pass through so many batches."""
    model = build_model(shape, 0, DEVICE).train()
    guide = (
        None
        if target == "plain"
        else build_model(shape, 1, DEVICE).eval().requires_grad_(target == "gradients")
    )
    work = CONTENDERS[way](model, guide, target, shape.layers_for(target))
    optimizer = torch.optim.AdamW(parameters := [*model.parameters()], 2e-5, fused=True)
    batches = [build_batch(shape, seed) for seed in range(count)]

    def epoch() -> None:
        for batch in batches:
            add_gradient(work, batch, torch.autocast(DEVICE.type, torch.bfloat16, ON_GPU))
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            optimizer.zero_grad()

    machine.finished(epoch)()
    return machine.seconds(epoch) / count


def measure(way: str, shape: Shape, target: str, count: int) -> tuple[float, int]:
    if way == _TRAINER:
        precision, count = ("bf16-mixed", _GROUP) if ON_GPU else ("fp32", count)
        run = partial(seconds_a_step, shape, target, precision)
    else:
        run = partial(seconds_in_own_loop, way, shape, target)
    gc.collect()
    seconds: list[float] = []
    # A CPU's memory is read from a profile, which slows the run.
    peak = peak_bytes(lambda: seconds.append(run(count if ON_GPU else 1)), DEVICE)
    return seconds[0] if ON_GPU else run(count), peak


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.step", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["base" if ON_GPU else "small"])
    parser.add_argument(
        "--ways", nargs="+", choices=[*CONTENDERS, _TRAINER], default=_ON_A_GPU if ON_GPU else _ON_A_CPU
    )
    parser.add_argument("--batches", type=int, default=20 if ON_GPU else 2, help="how many are timed")
    arguments = parser.parse_args(argv)
    # cuDNN's attention would plan anew for each shape, and slow the textbook.
    torch.backends.cuda.enable_cudnn_sdp(False)
    check_agreement(DEVICE)
    print(f"{machine.describe()}; Transformers {transformers.__version__}. Milliseconds, and peak MiB.\n")
    print(f"| Shape | Way | {' | '.join(TARGETS)} |\n|---|---|--:|--:|--:|")
    for name in arguments.shapes:
        for way in arguments.ways:
            targets = TARGETS[:2] if way == "compiled" else TARGETS
            found = (measure(way, SHAPES[name], target, arguments.batches) for target in targets)
            cells = [f"{seconds * 1e3:,.1f}, {peak / 2**20:,.0f}" for seconds, peak in found]
            print(f"| {name} | {way} | {' | '.join([*cells, 'has no double backward'][:3])} |", flush=True)


if __name__ == "__main__":
    main()
