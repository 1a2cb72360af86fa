"""What a replayed step of the trainer's loop costs the host, without a GPU: python -m bench.step.host

The model has bert-base's tensors but next to no width, and a graph's replay does nothing. So the time is
Python's and torch's own, without the driver's.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch

from bench.step.trainer import seconds_a_step
from bench.step.workload import SHAPES, TARGETS
from simreg.step.packed.graphs import Graphs
from simreg.step.packed.runner import Runner
from simreg.step.packed.step import Step

SHAPE, STEPS = SHAPES["base"]._replace(width=4, heads=1, vocabulary=100), 400


class _Idle:
    """A stream, or a graph whose capture just runs the work."""

    def __init__(self, *_: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return lambda *_, **__: None


@contextmanager
def idle_graphs() -> Iterator[None]:
    start = Runner.__init__

    def with_graphs(runner: Runner, *arguments: Any, **options: Any) -> None:
        start(runner, *arguments, **options)
        runner._graphs = Graphs(runner.device, print)

    idle = dict.fromkeys(["CUDAGraph", "Stream", "current_stream", "graph_pool_handle"], _Idle)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, stream=nullcontext, **idle))
        stack.enter_context(mock.patch.object(Runner, "__init__", with_graphs))
        stack.enter_context(mock.patch.object(Step, "take_effects", lambda _: torch.zeros(1)))
        # One graph for every batch, since a capture here computes and a GPU's does not.
        stack.enter_context(mock.patch("simreg.step.packed.batch.ROW_MULTIPLE", 3584))
        stack.enter_context(mock.patch("simreg.training.loop._works_behind", lambda: True))
        # The watch for a collapse launches as many operations on any sample.
        stack.enter_context(mock.patch("simreg.training.collapse._SAMPLE_ROWS", 2))
        yield


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Target | Milliseconds a step |\n|---|--:|")
    with idle_graphs():
        for target in TARGETS:
            print(
                f"| {target} | {seconds_a_step(SHAPE, target, 'fp32', STEPS, 'packed') * 1e3:.2f} |",
                flush=True,
            )
