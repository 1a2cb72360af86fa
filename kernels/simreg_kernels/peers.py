"""The ranks that hold the other rows of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Peers:
    group: "dist.ProcessGroup"
    counts: Sequence[int]  # Live rows on each rank.

    @property
    def count(self) -> int:
        return sum(self.counts)


def gather(x: Tensor, group: "dist.ProcessGroup") -> Tensor:
    """Every rank's `x`, stacked."""
    gathered = x.new_empty(dist.get_world_size(group), *x.shape)
    dist.all_gather(list(gathered.unbind()), x, group=group)
    return gathered


def add_up(tensors: Sequence[Tensor], group: "dist.ProcessGroup", device: torch.device) -> None:
    """Replaces each tensor by its sum over ranks, in one message sent from `device`."""
    sizes = [tensor.numel() for tensor in tensors]
    message = tensors[0].new_empty(sum(sizes), device=device)
    parts = [part.view_as(tensor) for part, tensor in zip(message.split(sizes), tensors, strict=True)]
    for part, tensor in zip(parts, tensors, strict=True):
        part.copy_(tensor)
    dist.all_reduce(message, group=group)
    for part, tensor in zip(parts, tensors, strict=True):
        tensor.copy_(part)
