"""Counts what a step asks of its device: operations, FLOPs and waits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bench.step.workload import Batch

_aten = torch.ops.aten
# The place of each product's first matrix among its arguments.
_PRODUCTS = {_aten.mm: 0, _aten.bmm: 0, _aten.addmm: 1, _aten.addmm_: 1, _aten.baddbmm: 1}
_ALLOCATIONS = (_aten.empty, _aten.empty_like, _aten.new_empty, _aten._unsafe_view)
# What the loss launches on Triton's moment route.
_LOSS_LAUNCHES = {"similarity": 9, "similarity_backward": 2}


@dataclass
class Counts:
    operations: int = 0
    flops: int = 0
    waits: int = 0


def count(prepare: Callable[[Batch], Callable[[], object]], batch: Batch) -> Counts:
    """For a step on the meta device, which computes nothing and so takes the same path on any machine."""
    with _Counter():
        step = prepare(batch)
    with _Counter() as counter:
        step()
    return counter.counts


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts = Counts()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs, counts = kwargs or {}, self.counts
        if func is _aten._local_scalar_dense.default and args[0].is_meta:
            counts.waits += 1
            return False
        result = func(*args, **kwargs)
        if not any(isinstance(each, Tensor) and each.is_meta for each in tree_leaves(result)):
            return result
        if func is _aten._to_copy.default and not args[0].is_meta:
            counts.waits += not kwargs.get("non_blocking")
        if func.namespace == "simreg":
            counts.operations += _LOSS_LAUNCHES[func.overloadpacket.__name__]
            counts.flops += _loss_flops(*(args[:2] if isinstance(args[0], list) else args[1:3]), func)
        elif not func.is_view and func.overloadpacket not in _ALLOCATIONS:
            counts.operations += 1
        if (first := _PRODUCTS.get(func.overloadpacket)) is not None:
            counts.flops += 2 * args[first].numel() * args[first + 1].shape[-1]
        return result


def _loss_flops(zs: list[Tensor], hs: list[Tensor], func: Any) -> int:
    """On the cheaper route, with symmetric products at half the work."""
    (rows, width), joint = zs[0].shape, zs[0].shape[1] + hs[0].shape[1]
    is_forward = func is torch.ops.simreg.similarity.default
    return len(zs) * rows * min(rows, joint) * (joint if is_forward else 2 * width)
