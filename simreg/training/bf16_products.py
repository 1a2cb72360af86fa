"""bf16 training on a CPU, with float32 for the products at which torch is slow in bf16.

Without bf16 instructions that is all of them, by up to forty times. With them it is attention's backward on
short rows, by five times. Hardware multiplies bf16 operands and sums in float32, so a float32 product of the
same operands, rounded once, is the same arithmetic.
"""

import time
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

# A narrower model spends half of its time, or more, outside the products.
_LEAST_WIDTH = 256
# A step has more work beside its products than one layer has, and a near tie must not decide.
_LEAST_SPEED_UP = 1.3
_TIMED_SHAPE, _TIMINGS = (16, 64), 4
_aten = torch.ops.aten
_ATTENTION = _aten._scaled_dot_product_flash_attention_for_cpu.default
_ATTENTION_BACKWARD = _aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_PRODUCTS = (_aten.mm.default, _aten.addmm.default, _aten.bmm.default, _aten.baddbmm.default)


@cache
def pays_off(width: int) -> bool:
    """Whether this CPU trains a Transformer layer of this width clearly faster with bf16 products."""
    if width < _LEAST_WIDTH or not _has_bf16_instructions():
        return False
    with torch.random.fork_rng(devices=[]):
        layer = nn.TransformerEncoderLayer(width, 1, 4 * width, dropout=0, batch_first=True)
        states = torch.randn(*_TIMED_SHAPE, width, requires_grad=True)
    # In turn, so that a change in the machine's load falls on both.
    timings = [[_seconds(layer, states, in_bf16) for in_bf16 in (False, True)] for _ in range(_TIMINGS)]
    in_float32, in_bf16 = map(min, zip(*timings, strict=True))
    return in_float32 >= _LEAST_SPEED_UP * in_bf16


def _seconds(layer: nn.Module, states: Tensor, in_bf16: bool) -> float:
    start = time.perf_counter()
    with torch.enable_grad(), fast_products(states.device, in_bf16):
        with torch.autocast("cpu", torch.bfloat16, in_bf16):
            loss = layer(states).sum()
        loss.backward()
    return time.perf_counter() - start


def fast_products(device: torch.device, in_bf16: bool) -> AbstractContextManager:
    if device.type != "cpu" or not in_bf16:
        return nullcontext()
    return Float32Products(only_attention_backward=_has_bf16_instructions())


def _has_bf16_instructions() -> bool:
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        # oneDNN accepts bf16 on any such CPU, and emulates it at a quarter of float32's speed.
        return torch.cpu._is_avx512_bf16_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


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
