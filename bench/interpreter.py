"""Triton's interpreter, made quick enough for whole runs, and right in bf16."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch


@contextmanager
def quickened() -> Iterator[None]:
    """Spares it chores that take most of its time, and rounds and multiplies bf16 as a GPU does."""
    import triton.language as tl
    from triton.runtime import interpreter

    builder, handle = interpreter.interpreter_builder, interpreter.TensorHandle
    patch_language, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()
    convert, dot = interpreter._convert_float, builder.create_dot

    # It patches the language again on every call of a helper, though once per launch and module is enough.
    def patch_once(function: Any) -> Any:
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch_language(function)

    def fresh_launch(*args: Any, **kwargs: Any) -> Any:
        patched.clear()
        return launch(*args, **kwargs)

    def converted(values: np.ndarray, source: Any, target: Any, rounding: Any) -> np.ndarray:
        if (source, target) == (tl.bfloat16, tl.float32):
            return values.astype(np.uint32) << 16
        if (source, target) == (tl.float32, tl.bfloat16):
            return torch.tensor(values).bfloat16().view(torch.uint16).numpy()
        return convert(values, source, target, rounding)

    def widened(x: Any) -> Any:
        return builder.cast_impl(x, tl.float32) if x.dtype.scalar == tl.bfloat16 else x

    changes = [
        # It works out overflow checks that only a debug run asserts.
        (builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False)),
        (interpreter, "_patch_lang", patch_once),
        (interpreter.GridExecutor, "__call__", fresh_launch),
        (interpreter, "_convert_float", converted),
        (builder, "create_dot", lambda a, b, *rest: dot(widened(a), widened(b), *rest)),
        (builder, "create_erf", lambda x: handle(torch.tensor(x.data).erf().numpy(), x.dtype.scalar)),
    ]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(mock.patch.object(*change))
        yield


@contextmanager
def large_blocks() -> Iterator[None]:
    """For the encoder's kernels, since the interpreter's time goes by the number of programs."""
    from simreg_kernels.encoder.fused import activation, attention, normalization, sites

    tables = [
        sites.BLOCKS,
        *(x for each in (activation, attention, normalization) for x in each.BLOCKS.values()),
    ]
    large = {"ROWS": 128, "STEPS": 1, "BLOCK": 128, "INNER": 128}
    with ExitStack() as stack:
        for blocks in tables:
            stack.enter_context(mock.patch.dict(blocks, {x: large[x] for x in large.keys() & blocks.keys()}))
        yield
