"""The few exchanges that make a step exact for the batch of all ranks together."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from simreg.step.batch import has_no_rows, moved, picker
from simreg_kernels.peers import add_up, gather_numbers, gather_rows, messenger, scale_gradient

_BUCKET_BYTES = 2**25


class Ranks:
    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self.size = dist.get_world_size(group) if dist.is_available() and dist.is_initialized() else 1
        # None when this rank is alone.
        self.group = (group or dist.group.WORLD) if self.size > 1 else None

    def sum(self, value: Tensor) -> Tensor:
        if self.size > 1:
            value = value.clone()
            dist.all_reduce(value, group=self.group)
        return value

    def all_rows(self, own: Tensor) -> Tensor:
        """Every rank's rows. Only `own` gets a gradient, times the number of ranks that will average it."""
        if self.group is None:
            return own
        counts = [count for (count,) in gather_numbers([len(own)], self.group, own.device)]
        return gather_rows([scale_gradient(own, self.group)], [counts], self.group)[0]

    def own_or_borrowed(self, entries: Mapping[str, Any], device: torch.device) -> Mapping[str, Any]:
        """A rank with no rows runs another's example, or the others would wait for its gradients."""
        empty = [flag for (flag,) in gather_numbers([int(has_no_rows(entries))], self.group, device)]
        if all(empty) or not any(empty):
            return entries
        with torch.no_grad():
            first = {} if has_no_rows(entries) else picker([0], len(entries["labels"]))(entries)
            box = [moved(first, torch.device("cpu"))]
        place = messenger(self.group, device)
        dist.broadcast_object_list(box, group=self.group, device=place, group_src=empty.index(0))
        return box[0] if has_no_rows(entries) else entries

    def average(self, gradients: list[Tensor | None], parameters: Sequence[Tensor]) -> list[Tensor | None]:
        """In place, so that each bucket's own gradients are freed before the next is sent."""
        if self.group is None:
            return gradients
        flags = gather_numbers(
            [int(each is not None) for each in gradients], self.group, parameters[0].device
        )
        used = [index for index, by_rank in enumerate(zip(*flags, strict=True)) if any(by_rank)]
        for bucket in _buckets(used, parameters):
            parts = (torch.zeros_like(parameters[i]) if (g := gradients[i]) is None else g for i in bucket)
            shares = [part.to_dense() / self.size for part in parts]
            add_up(shares, self.group, shares[0].device)
            for index, average in zip(bucket, shares, strict=True):
                own = gradients[index]
                gradients[index] = (
                    average.to_sparse(own.sparse_dim()) if own is not None and own.is_sparse else average
                )
        return gradients


def _buckets(indices: Sequence[int], parameters: Sequence[Tensor]) -> list[list[int]]:
    """Runs of parameters of one type and device."""
    buckets: list[list[int]] = []
    kind, size = None, 0
    for index in indices:
        parameter = parameters[index]
        if (parameter.dtype, parameter.device) != kind or size >= _BUCKET_BYTES:
            buckets.append([])
            kind, size = (parameter.dtype, parameter.device), 0
        buckets[-1].append(index)
        size += parameter.nbytes
    return buckets
