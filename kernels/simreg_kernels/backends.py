"""The backends' names, and the choice between the two fused ones."""

import os
import shutil
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch

from simreg_kernels.inputs import check_choice
from simreg_kernels.job import Backend

BACKENDS = ("auto", "triton", "torch", "reference")


def check_backend(name: str) -> None:
    check_choice("backend", name, BACKENDS)


@cache
def fused_backend(name: str, device: torch.device, precision: torch.dtype) -> Backend:
    """The module behind `name`. Triton is imported only if it is chosen."""
    if name == "auto":
        suits_triton = precision != torch.float64 and _triton_supports(device) and find_spec("triton")
        name = "triton" if suits_triton and _has_c_compiler() else "torch"
    elif name == "triton" and find_spec("triton") is None:
        raise ImportError("backend='triton' needs the triton package: install it, or use backend='auto'")
    elif name == "triton" and precision == torch.float64:
        raise TypeError("backend='triton' does not take float64: use float32, or backend='torch'")
    return import_module(f"simreg_kernels.{name}_backend")


def _has_c_compiler() -> bool:
    """Triton builds its launchers at run time, with the compiler that it finds in this way."""
    if "CC" in os.environ or shutil.which("gcc") or shutil.which("clang"):
        return True
    warnings.warn(
        "Triton needs a C compiler and there is none, so the similarity runs on the slower torch backend. "
        "Install gcc, or set CC.",
        stacklevel=1,
    )
    return False


def _triton_supports(device: torch.device) -> bool:
    """NVIDIA from compute capability 8. ROCm reports its gfx generation there, 9 or later."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
