"""The few exchanges that make a step exact for the batch of all ranks together."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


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
        own = torch.tensor(numbers, device=device)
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
        used = self.sum(torch.tensor([g is not None for g in gradients], device=parameters[0].device).long())
        return [
            self.sum(torch.zeros_like(parameter) if gradient is None else gradient / self.size)
            if is_used
            else None
            for gradient, parameter, is_used in zip(gradients, parameters, used.tolist(), strict=True)
        ]
