"""The ranks that hold the other rows of a batch, and every way to exchange with them and with the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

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


def send(value: Tensor, device: torch.device) -> Tensor:
    """A plain copy from the host would first wait for all the work that the device has queued."""
    if not value.is_cpu or device.type == "cpu":
        return value.to(device)
    return (value.pin_memory() if device.type == "cuda" else value).to(device, non_blocking=True)


def messenger(group: "dist.ProcessGroup | None", device: torch.device) -> torch.device:
    """Where numbers that the host has are exchanged. Through a GPU, reading the answer is a wait."""
    return torch.device("cpu") if "cpu:" in dist.get_backend_config(group) else device


def gather(x: Tensor, group: "dist.ProcessGroup") -> Tensor:
    """Every rank's `x`, stacked."""
    gathered = x.new_empty(dist.get_world_size(group), *x.shape)
    dist.all_gather(list(gathered.unbind()), x, group=group)
    return gathered


def gather_numbers(numbers: list, group: "dist.ProcessGroup | None", device: torch.device) -> list:
    """Each rank's numbers, in rank order. With no group this rank is alone."""
    if group is None:
        return [numbers]
    return gather(torch.tensor(numbers, device=messenger(group, device)), group).tolist()


def gather_rows(
    own: Sequence[Tensor], counts: Sequence[Sequence[int]], group: "dist.ProcessGroup"
) -> list[Tensor]:
    """Each matrix with the other ranks' rows around it, in one message. Only `own` carries a gradient."""
    sizes = [max(by_rank) * x.shape[1] for x, by_rank in zip(own, counts, strict=True)]
    message = own[0].new_zeros(sum(sizes), dtype=reduce(torch.promote_types, (x.dtype for x in own)))
    for x, part in zip(own, message.split(sizes), strict=True):
        part[: x.numel()].view_as(x).copy_(x.detach())

    whole = []
    for x, by_rank, parts in zip(own, counts, gather(message, group).split(sizes, dim=1), strict=True):
        padded = parts.unflatten(1, (max(by_rank), x.shape[1]))
        rows = [part[:count].to(x.dtype) for part, count in zip(padded, by_rank, strict=True)]
        rows[group.rank()] = x
        whole.append(torch.cat(rows))
    return whole


def scale_gradient(x: Tensor, group: "dist.ProcessGroup") -> Tensor:
    """By the number of ranks, for a value that all of them share. A mean over ranks is then exact."""
    if x.requires_grad:
        x = x.clone()
        x.register_hook(lambda grad: grad * group.size())
    return x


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
