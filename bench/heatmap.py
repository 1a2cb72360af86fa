"""The streaming accumulator beside pytorch-cka: time, memory and error of an every-layer CKA map.

pip install -r bench/requirements.txt; python -m bench.heatmap

No model runs. Every contender gets the same generated layers, so only the similarity is measured,
on one CPU thread.
"""

import time
import timeit
from collections.abc import Callable
from functools import partial

import torch
from cka import cka_from_features, compute_cka
from torch import Tensor, nn

import simreg
from bench.loss.machine import describe
from bench.loss.memory import peak_bytes

# Layers on each side, their width, rows, and timed rounds.
CASES = [(3, 128, 4096, 5), (3, 128, 65_536, 3), (13, 768, 2048, 1)]
BATCH = 1024
# The dense route holds rows x rows numbers for each layer.
MOST_DENSE_BYTES = 2**30
CPU = torch.device("cpu")
_TOPICS = 4

Layers = list[Tensor]


class Replay(nn.Module):
    """Takes row numbers, and passes those rows of each layer through a module that can be hooked."""

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.layers, self.taps = layers, nn.ModuleList(nn.Identity() for _ in layers)

    def forward(self, rows: Tensor) -> None:
        for tap, layer in zip(self.taps, self.layers, strict=True):
            tap(layer[int(rows[0]) : int(rows[-1]) + 1])


def generate(layers: int, width: int, rows: int) -> tuple[Layers, Layers, Tensor]:
    """Two models that drift from one start, and each row's topic. Rows point nearly one way, as in BERT."""
    torch.manual_seed(0)
    topics = torch.randint(_TOPICS, (rows,))
    start = torch.randn(rows, width) + 0.3 * torch.randn(_TOPICS, width)[topics] + 3 * torch.randn(width)
    a, b = ([(start + (0.5 + k / layers) * torch.randn_like(start)) for k in range(layers)] for _ in "ab")
    return a, b, topics


def exact(a: Layers, b: Layers) -> Tensor:
    """The unbiased HSIC of Song et al. 2012 in float64, one pair at a time."""

    def hsic(x: Tensor, y: Tensor) -> float:
        x, y, n = x.double() - x.double().mean(0), y.double() - y.double().mean(0), len(x)
        p, q = x.square().sum(1), y.square().sum(1)
        return float((x.T @ y).square().sum() - n / (n - 2) * p @ q + p.sum() * q.sum() / ((n - 1) * (n - 2)))

    own_a, own_b = (torch.tensor([hsic(x, x) for x in side], dtype=torch.float64) for side in (a, b))
    cross = torch.tensor([[hsic(x, y) for y in b] for x in a], dtype=torch.float64)
    return cross / torch.outer(own_a, own_b).sqrt()


def streamed(a: Layers, b: Layers) -> Tensor:
    accumulator = simreg.SimilarityAccumulator("cka")
    for start in range(0, len(a[0]), BATCH):
        accumulator.update(*([x[start : start + BATCH] for x in side] for side in (a, b)))
    return accumulator.compute()


def minibatch(a: Layers, b: Layers, size: int) -> Tensor:
    batches, names = list(torch.arange(len(a[0])).split(size)), [f"taps.{k}" for k in range(len(a))]
    return compute_cka(Replay(a), Replay(b), [batches], layers=names, device=CPU, progress=False)[0]


def dense(a: Layers, b: Layers) -> Tensor:
    """Centred first, which changes no CKA and spares its float32 sums a large common term."""
    return cka_from_features(*([x - x.mean(0) for x in side] for side in (a, b)))


CONTENDERS: dict[str, Callable[[Layers, Layers], Tensor]] = {
    "SimReg": streamed,
    "pytorch-cka, batches of 64": partial(minibatch, size=64),
    "pytorch-cka, batches of 256": partial(minibatch, size=256),
    "pytorch-cka, all rows at once": dense,
}


def main() -> None:
    torch.set_num_threads(1)
    print(describe())
    print("| Layers × width | Rows | | CPU seconds | Peak MiB | Error, shuffled | Error, sorted |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for layers, width, rows, rounds in CASES:
        a, b, topics = generate(layers, width, rows)
        by_topic = [[x[topics.argsort(stable=True)] for x in side] for side in (a, b)]
        # The bottom, middle and top layers, to spare most of the reference's time.
        checked = sorted({0, layers // 2, layers - 1})
        wanted = exact(*([side[k] for k in checked] for side in (a, b)))
        for name, contender in CONTENDERS.items():
            if contender is dense and (needed := 8 * layers * rows**2) > MOST_DENSE_BYTES:
                figures = f"not run | {needed / 2**20:,.0f} needed | | "
            else:
                call = partial(contender, a, b)
                errors = [
                    (contender(*([side[k] for k in checked] for side in order)) - wanted).abs().max()
                    for order in ((a, b), by_topic)
                ]
                memory = peak_bytes(call, CPU) / 2**20
                seconds = min(timeit.repeat(call, timer=time.process_time, number=1, repeat=rounds))
                figures = f"{seconds:.2f} | {memory:,.1f} | {errors[0]:.0e} | {errors[1]:.0e}"
            print(f"| {layers} × {width} | {rows:,} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
