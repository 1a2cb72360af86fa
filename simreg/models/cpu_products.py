"""Matrix products on a CPU, where torch's default is slow. The processor's features decide, never a timing.

Without bf16 instructions every bf16 product is slow, by up to forty times. With them attention's backward is,
on short rows, by five times. Hardware multiplies bf16 operands and sums in float32, so a float32 product of
the same operands, rounded once, is the same arithmetic.

In float32 torch calls MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast there.
"""

import platform
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

# A narrower model spends half of its time, or more, outside the products.
_LEAST_BF16_WIDTH = 256
# oneDNN compiles a kernel for each new shape, which a small layer does not pay back.
_LEAST_ONEDNN_WEIGHTS = 2**17

_aten = torch.ops.aten
_ATTENTION = _aten._scaled_dot_product_flash_attention_for_cpu.default
_ATTENTION_BACKWARD = _aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_PRODUCTS = (_aten.mm.default, _aten.addmm.default, _aten.bmm.default, _aten.baddbmm.default)


def gains_from_bf16(width: int) -> bool:
    return width >= _LEAST_BF16_WIDTH and _has_avx512() and torch.cpu._is_avx512_bf16_supported()


def fast_products(device: torch.device, in_bf16: bool) -> AbstractContextManager:
    if device.type != "cpu" or not in_bf16:
        return nullcontext()
    return Float32Products(only_attention_backward=_has_bf16_instructions())


def _has_avx512() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _has_bf16_instructions() -> bool:
    if _has_avx512():
        # oneDNN accepts bf16 on any such CPU, and emulates it at a quarter of float32's speed.
        return torch.cpu._is_avx512_bf16_supported()
    # A build without oneDNN, as for Apple Silicon, lacks the operator.
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


@cache
def _is_amd() -> bool:
    return platform.system() == "Linux" and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


def gains_from_onednn(module: nn.Module) -> bool:
    is_large = type(module) is nn.Linear and module.weight.numel() >= _LEAST_ONEDNN_WEIGHTS
    return is_large and _has_avx512() and _is_amd()


def onednn_linear(layer: Any, rows: Tensor) -> Tensor:
    """In place of `nn.Linear.forward`."""
    is_float32 = rows.dtype == layer.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (is_float32 and rows.numel()):
        return nn.functional.linear(rows, layer.weight, layer.bias)
    return _Linear.apply(rows.reshape(-1, rows.shape[-1]), layer.weight, layer.bias).view(
        *rows.shape[:-1], -1
    )


class _Linear(torch.autograd.Function):
    """x wᵀ + b. Its backward is made of itself, so it has a second derivative."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, w)
        return torch.ops.mkldnn._linear_pointwise(x, w, b, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, w = ctx.saved_tensors
        needs_x, needs_w, needs_b = ctx.needs_input_grad
        return (
            _Linear.apply(grad, w.T, None) if needs_x else None,
            _Linear.apply(grad.T, x.T, None) if needs_w else None,
            grad.sum(0) if needs_b else None,
        )


class Float32Products(TorchDispatchMode):
    def __init__(self, only_attention_backward: bool = False) -> None:
        super().__init__()
        self.widened = {_ATTENTION_BACKWARD, *(() if only_attention_backward else (*_PRODUCTS, _ATTENTION))}

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func not in self.widened or args[0].dtype != torch.bfloat16:
            return func(*args, **kwargs)
        result = func(*map(_widened, args), **{name: _widened(value) for name, value in kwargs.items()})
        if func is _ATTENTION:
            # The second result is the softmax's log-sum, which is float32 in any precision.
            return result[0].bfloat16(), result[1]
        return tuple(each.bfloat16() for each in result) if isinstance(result, tuple) else result.bfloat16()


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.bfloat16 else value
