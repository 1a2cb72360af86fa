"""The processes of a run: one, or as many as the launcher started."""

import atexit
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from simreg.errors import InputError

Result = TypeVar("Result")


def join() -> None:
    """DeepSpeed needs a process group even for one process, which then opens no rendezvous port."""
    if dist.is_initialized():
        return
    backend = "gloo"
    if device().type == "cuda":
        backend = "nccl"
        torch.cuda.set_device(device())
    os.environ.setdefault("LOCAL_RANK", "0")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        dist.init_process_group(backend)
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    atexit.register(dist.destroy_process_group)


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def total(value: torch.Tensor) -> torch.Tensor:
    if size() == 1:
        return value
    summed = value.to(device(), copy=True)
    dist.all_reduce(summed)
    return summed.to(value.device)


def anywhere(flag: bool) -> bool:
    """Whether the flag is set on any rank. It also makes the ranks wait for each other."""
    return bool(total(torch.tensor(int(flag))))


def on_first(action: Callable[[], Result]) -> Result:
    """Run on rank 0 alone. Every rank gets the result, or the error."""
    if size() == 1:
        return action()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = action()
        except (InputError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]
