"""Memory, time and counts of one training step, guide included: python -m bench.step"""

import argparse
import math
import platform
from collections.abc import Sequence
from statistics import mean

import torch
import transformers

from bench.step.contenders import Steps
from bench.step.counts import count
from bench.step.measure import Result, check_agreement, measure
from bench.step.workload import SHAPES, Batch, Shape, build_batch, build_model


def parse_arguments(argv: Sequence[str] | None, on_gpu: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.step", description=__doc__)
    parser.add_argument(
        "--shape",
        choices=SHAPES,
        default="base" if on_gpu else "small",
        help="small: 12 layers of width 256, the default on a CPU; base: bert-base, the default on a GPU",
    )
    parser.add_argument("--batches", type=int, default=6 if on_gpu else 2, help="how many are timed")
    parser.add_argument("--token-budget", type=float, help="in place of the device's default")
    parser.add_argument("--bf16", action="store_true", help="run every step under bf16 autocast")
    parser.add_argument("--equal-lengths", action="store_true", help="rows of 40 tokens, so no padding")
    parser.add_argument(
        "--only", nargs="+", metavar="WORDS", help="time the steps whose target and name hold one of these"
    )
    return parser.parse_args(argv)


def table(results: Sequence[Result]) -> str:
    plain = results[0]
    lines = ["| Target | Step | Peak MiB | × plain | Seconds | × plain |", "|---|---|--:|--:|--:|--:|"]
    lines += [
        f"| {target} | {name} | {peak / 2**20:,.0f} | {peak / plain.peak_bytes:.2f} "
        f"| {seconds:.3f} | {seconds / plain.seconds:.2f} |"
        for target, name, seconds, peak in results
    ]
    return "\n".join(lines)


def counted(shape: Shape, batch: Batch, token_budget: float | None) -> str:
    """The textbook step is left out: its shapes depend on values, which the meta device lacks."""
    model, guide = (build_model(shape, seed, torch.device("meta")) for seed in (0, 1))
    steps = Steps(model.train(), guide.eval(), token_budget, bf16=False, keep_bytes=math.inf)
    found = [(each, count(each.prepare, batch)) for each in steps.contenders() if each.name != "textbook"]
    plain = found[0][1]
    lines = [
        "| Target | Step | Operations | × plain | GFLOP | × plain | Waits |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    lines += [
        f"| {each.target} | {each.name} | {own.operations:,} | {own.operations / plain.operations:.2f} "
        f"| {own.flops / 1e9:.1f} | {own.flops / plain.flops:.2f} | {own.waits} |"
        for each, own in found
    ]
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    on_gpu = torch.cuda.is_available()
    arguments, device = parse_arguments(argv, on_gpu), torch.device("cuda" if on_gpu else "cpu")
    check_agreement(device)

    shape = SHAPES[arguments.shape]
    model, guide = build_model(shape, 0, device).train(), build_model(shape, 1, device).eval()
    batches = [
        build_batch(shape, seed, ragged=not arguments.equal_lengths) for seed in range(arguments.batches)
    ]
    contenders = [
        each
        for each in Steps(model, guide, arguments.token_budget, arguments.bf16).contenders()
        if any(words in f"{each.target} {each.name}" for words in arguments.only or [""])
    ]
    if not contenders:
        raise SystemExit(f"No step's target and name hold any of {arguments.only}.")
    results = measure(contenders, model, batches)

    masks = [batch["attention_mask"] for batch in batches]
    machine = (
        torch.cuda.get_device_name() if on_gpu else f"{platform.machine()}, {torch.get_num_threads()} threads"
    )
    length = mean(mask.sum(1).float().mean().item() for mask in masks)
    print(
        f"{machine}; torch {torch.__version__}, Transformers {transformers.__version__}; "
        f"{'bf16 autocast' if arguments.bf16 else 'float32'}; {shape.layers} layers of width {shape.width}; "
        f"{shape.examples} rows of {length:.0f} tokens on average, "
        f"padded to {', '.join(str(mask.shape[1]) for mask in masks)}\n"
    )
    print(table(results))
    if not on_gpu:
        print("\nCounted at a GPU's defaults, with memory to spare, on the first batch:\n")
        print(counted(shape, batches[0], arguments.token_budget))


if __name__ == "__main__":
    main()
