"""Sends layers to a backend, in as few calls as their shapes allow."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from simreg_kernels import ops, reference
from simreg_kernels.backends import Options, Route, check_backend, fused_backend, value_dtype
from simreg_kernels.inputs import as_rows
from simreg_kernels.measures import Measure


def similarity(
    z: Tensor | Sequence[Tensor],
    h: Tensor | Sequence[Tensor],
    mask: Tensor | None,
    measure: Measure,
    backend: str,
    route: Route = "auto",
    on_doubt: Callable[[Tensor], object] | None = None,
) -> Tensor:
    """A scalar for two tensors, or one value per layer for two lists.

    Unbiased CKA waits for the device, to see whether it must be repeated in float64. With `on_doubt` it hands
    that flag over in place of reading it.
    """
    check_backend(backend)
    zs, hs, mask = as_rows(z, h, mask)
    groups = _alike_layers(zs, hs)
    results = [
        _run([zs[i] for i in group], [hs[i] for i in group], mask, measure, backend, route, on_doubt)
        for group in groups
    ]
    if len(groups) == 1:
        return results[0].squeeze(0) if isinstance(z, Tensor) else results[0]
    order = [index for group in groups for index in group]
    values = torch.cat(results).unbind()
    return torch.stack([values[order.index(index)] for index in range(len(zs))])


def _alike_layers(zs: list[Tensor], hs: list[Tensor]) -> list[list[int]]:
    """Indices of the layers that can share a call. No dictionary: symbolic shapes do not hash."""
    kinds: list[tuple[Any, ...]] = []
    groups: list[list[int]] = []
    for index, (z, h) in enumerate(zip(zs, hs, strict=True)):
        kind = (z.dtype, h.dtype, z.requires_grad, h.requires_grad, *z.shape, h.shape[1])
        for known, group in zip(kinds, groups, strict=True):
            if known == kind:
                group.append(index)
                break
        else:
            kinds.append(kind)
            groups.append([index])
    return groups


def _run(
    zs: list[Tensor], hs: list[Tensor], mask: Tensor | None, measure: Measure, backend: str, route: Route,
    on_doubt: Callable[[Tensor], object] | None,
) -> Tensor:  # fmt: skip
    z, h = zs[0], hs[0]
    if backend == "reference":
        by_layer = [reference.similarity(*pair, mask, measure) for pair in zip(zs, hs, strict=True)]
        return torch.stack(by_layer).to(value_dtype(z, h))
    tracked = torch.is_grad_enabled()
    options = Options(measure, route, tracked and z.requires_grad, tracked and h.requires_grad)
    # One long row takes float64, which only the torch backend has. A compiled graph cannot look for one.
    may_need_float64 = backend == "auto" and measure is Measure.UNBIASED_CKA and z.is_cuda
    if not (may_need_float64 and torch.compiler.is_compiling()):
        values, state = ops.similarity(zs, hs, mask, backend, options)
        if not may_need_float64:
            return values
        doubt = fused_backend(backend, z.device, values.dtype).has_lost_digits(zs, hs, state, options)
        if doubt is not None and on_doubt:
            on_doubt(doubt)
        if doubt is None or on_doubt or torch.cuda.is_current_stream_capturing() or not doubt:
            return values
    return ops.similarity(zs, hs, mask, "torch", options)[0]
