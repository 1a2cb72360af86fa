"""The machine at hand: its names, its two ceilings, and a clock that waits for it."""

import platform
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import torch

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
DTYPE = torch.bfloat16 if ON_GPU else torch.float32


def describe() -> str:
    """It needs only torch, since the GPU check begins with it."""
    if ON_GPU:
        triton = import_module("triton").__version__ if find_spec("triton") else "missing"
        hardware = f"{torch.cuda.get_device_name()}; Triton {triton}"
    else:
        cpu = import_module("cpuinfo").get_cpu_info()["brand_raw"] if find_spec("cpuinfo") else "A CPU"
        hardware = f"{cpu}, {torch.get_num_threads()} threads"
    return f"{hardware}; torch {torch.__version__}; Python {platform.python_version()}; {DTYPE}"


def finished(call: Callable[[], object]) -> Callable[[], None]:
    def wait_for() -> None:
        call()
        if ON_GPU:
            torch.cuda.synchronize()

    return wait_for


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    finished(call)()
    return time.perf_counter() - start


def best_seconds(call: Callable[[], object], rounds: int = 5) -> float:
    finished(call)()
    return min(seconds(call) for _ in range(rounds))


def replayed_seconds(call: Callable[[], object]) -> float | None:
    """As a CUDA graph, which leaves the host out. None if the graph's own memory does not fit."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            call()
        with torch.cuda.graph(graph, stream=stream):
            call()
    except torch.OutOfMemoryError:
        return None
    return best_seconds(graph.replay)


def product_rate() -> float:
    """Floating-point operations a second in a large matrix product."""
    size = 8192 if ON_GPU else 1536
    a, b, out = torch.randn(3, size, size, device=DEVICE, dtype=DTYPE)
    return 2 * size**3 / best_seconds(lambda: torch.mm(a, b, out=out))


def copy_rate() -> float:
    """Bytes read and written a second in a large copy."""
    source = torch.randn(2**29 if ON_GPU else 2**26, device=DEVICE, dtype=DTYPE)
    target = torch.empty_like(source)
    return 2 * source.nbytes / best_seconds(lambda: target.copy_(source))
