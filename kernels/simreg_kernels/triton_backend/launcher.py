"""Launches a kernel again without Triton's search for its compiled form, which outlasts most kernels."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any

import torch
import triton
from torch import Tensor
from triton.compiler import CompiledKernel


class Launcher:
    """Serves the calls of one form, for which each kernel and side always compiles to the same code."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._compiled: dict[Hashable, CompiledKernel] = {}

    def __call__(self, kernel: triton.JITFunction, *grid: int, **arguments: Any) -> None:
        """`arguments` holds Triton's options too. The device must be the current one."""
        key, grid = (kernel.fn, arguments.get("side")), (*grid, 1, 1)[:3]
        if (compiled := self._compiled.get(key)) is not None:
            stream = triton.runtime.driver.active.get_current_stream(self._device.index)
            compiled[grid](*map(arguments.__getitem__, kernel.arg_names), stream=stream)
            return
        # Triton 3.9 warns unless the choice of fused multiply-add is stated.
        compiled = kernel[grid](**arguments, enable_fp_fusion=True)
        # The interpreter compiles nothing, and for ROCm Triton also looks at the size of each storage.
        if isinstance(compiled, CompiledKernel) and not torch.version.hip:
            self._compiled[key] = compiled


def launcher_for(device: torch.device, plan: tuple[Any, ...], given: Iterable[Tensor]) -> Launcher:
    """`plan` decides the host's arguments. `given` are the tensors that the host code did not allocate."""
    forms = tuple([(x.dtype, x.data_ptr() % 16, x.stride(), x.shape[1:]) for x in given])
    return _launcher(device, plan, forms)


@lru_cache(maxsize=1024)
def _launcher(device: torch.device, *form: Hashable) -> Launcher:
    return Launcher(device)
