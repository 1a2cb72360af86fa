"""Checks that the steps agree, then takes each one's time and peak memory."""

import time
from collections.abc import Callable, Sequence
from itertools import product
from statistics import mean
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bench.loss.memory import peak_bytes
from bench.step.contenders import Contender, Steps
from bench.step.workload import SHAPES, Batch, build_batch, build_model

_TOLERANCE = 1e-6


class Result(NamedTuple):
    target: str
    name: str
    seconds: float
    peak_bytes: float


def check_agreement(device: torch.device) -> None:
    """In float64 without dropout, every step of a target must give the same gradient."""
    shape = SHAPES["tiny"]
    model, guide = (build_model(shape, seed, device).double().eval() for seed in (0, 1))
    batch = build_batch(shape, 0)
    wanted: dict[str, Tensor] = {}
    for target, name, prepare in Steps(model, guide, 2 * shape.max_tokens, bf16=False).contenders():
        model.zero_grad()
        prepare(batch)()
        gradient = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
        error = (gradient - wanted.setdefault(target, gradient)).norm() / wanted[target].norm()
        if not error < _TOLERANCE:
            raise AssertionError(f"{name} ({target}) is off by {error:.1e}.")


def measure(contenders: Sequence[Contender], model: nn.Module, batches: Sequence[Batch]) -> list[Result]:
    """The peak on the first batch, whose pass is also the warm-up, and the mean time over all of them."""
    # Gradients are allocated ahead, so that the peak leaves them out as it does the weights.
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    peaks = [peak_bytes(each.prepare(batches[0]), model.device) for each in contenders]
    if model.device.type == "cuda":
        # A GPU's libraries plan anew for each shape that they meet.
        for batch, each in product(batches[1:], contenders):
            each.prepare(batch)()
    # Batch by batch, so that a drift in the machine's speed falls on all contenders alike.
    times = [[_seconds(each.prepare(batch), model.device) for each in contenders] for batch in batches]
    return [
        Result(each.target, each.name, mean(seconds), peak)
        for each, seconds, peak in zip(contenders, zip(*times, strict=True), peaks, strict=True)
    ]


def _seconds(step: Callable[[], object], device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    step()
    synchronize()
    return time.perf_counter() - start
