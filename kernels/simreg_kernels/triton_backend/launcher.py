"""Launches a kernel again without Triton's search for its compiled form, which outlasts most kernels."""

from typing import Any

import torch
import triton
from torch import Tensor
from triton.compiler import CompiledKernel

# Each row count that fills another tile adds a few.
_MOST_KNOWN = 4096
_known: dict[tuple[Any, ...], CompiledKernel] = {}


def launch(
    kernel: triton.JITFunction, grid: tuple[int, ...], device: torch.device, arguments: dict[str, Any]
) -> None:
    """`grid` has three sizes, `arguments` holds Triton's options too, and `device` is the current one."""
    key = (kernel.fn, device, *map(_form, arguments, arguments.values()))
    if (compiled := _known.get(key)) is not None:
        stream = triton.runtime.driver.active.get_current_stream(device.index)
        compiled[grid](*map(arguments.__getitem__, kernel.arg_names), stream=stream)
        return
    # Triton 3.9 warns unless the choice of fused multiply-add is stated.
    compiled = kernel[grid](**arguments, enable_fp_fusion=True)
    # The interpreter compiles nothing, and for ROCm Triton also looks at the size of each tensor's storage.
    if isinstance(compiled, CompiledKernel) and device.type == "cuda" and not torch.version.hip:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        _known[key] = compiled


def _form(name: str, value: Any) -> Any:
    """All that Triton may specialize on. `rows` is marked `do_not_specialize`, so only its width counts."""
    if type(value) is int:
        return value >> 31 if name == "rows" else value
    if isinstance(value, Tensor):
        return value.dtype, value.data_ptr() % 16
    return tuple([_form(name, each) for each in value]) if type(value) is tuple else value
