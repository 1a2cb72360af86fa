"""The few exchanges that make a step exact for the batch of all ranks together."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor


class Ranks:
    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self._group = group
        self.size = dist.get_world_size(group) if dist.is_available() and dist.is_initialized() else 1

    def sum(self, value: Tensor) -> Tensor:
        if self.size > 1:
            value = value.clone()
            dist.all_reduce(value, group=self._group)
        return value

    def gather_rows(self, rows: Tensor) -> Tensor:
        """Every rank's rows, in rank order. Gradients flow to this rank's only."""
        if self.size == 1:
            return rows
        rank = dist.get_rank(self._group)
        own_count = torch.zeros(self.size, dtype=torch.long, device=rows.device)
        own_count[rank] = len(rows)
        counts = self.sum(own_count).tolist()
        padded = F.pad(rows.detach(), (0, 0, 0, max(counts) - len(rows))).contiguous()
        parts = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(parts, padded, group=self._group)
        return torch.cat([rows if r == rank else parts[r][:count] for r, count in enumerate(counts)])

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
