"""The few exchanges that make a step exact for the batch of all ranks together."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from simreg.regularizer.device import send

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

    def gather(self, numbers: list[int], device: torch.device) -> list[list[int]]:
        """Each rank's numbers, in rank order."""
        if self.size == 1:
            return [numbers]
        own = send(torch.tensor(numbers), device)
        parts = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(parts, own, group=self.group)
        return torch.stack(parts).tolist()

    def from_rank(self, source: int, make: Callable[[], Any]) -> Any:
        """What `make` returns on the rank `source`."""
        box = [make() if dist.get_rank(self.group) == source else None]
        dist.broadcast_object_list(box, group=self.group, group_src=source)
        return box[0]

    def average(self, gradients: list[Tensor | None], parameters: Sequence[Tensor]) -> list[Tensor | None]:
        if self.size == 1:
            return gradients
        flags = self.gather([int(gradient is not None) for gradient in gradients], parameters[0].device)
        used = [index for index, by_rank in enumerate(zip(*flags, strict=True)) if any(by_rank)]
        averages: list[Tensor | None] = [None] * len(gradients)
        for bucket in _buckets(used, parameters):
            parts = (torch.zeros_like(parameters[i]) if (g := gradients[i]) is None else g for i in bucket)
            # One contiguous message, as NCCL needs. Sparse gradients join it as dense ones.
            message = torch.cat([part.to_dense().reshape(-1) for part in parts]).div_(self.size)
            dist.all_reduce(message, group=self.group)
            for index, part in zip(
                bucket, message.split([parameters[i].numel() for i in bucket]), strict=True
            ):
                own = gradients[index]
                average = part.view(parameters[index].shape)
                averages[index] = (
                    average.to_sparse(own.sparse_dim()) if own is not None and own.is_sparse else average
                )
                gradients[index] = None
        return averages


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
