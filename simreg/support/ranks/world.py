"""The processes of a run: one, or as many as the launcher started."""

import atexit
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import _abort_process_group

from simreg.errors import InputError
from simreg.support.ranks.launchers import LOOPBACK, adopt_variables, is_one_machine, local_size
from simreg_kernels.peers import messenger

Result = TypeVar("Result")


def join() -> None:
    """DeepSpeed needs a process group even for one process, which then opens no rendezvous port."""
    adopt_variables()
    if dist.is_initialized():
        return
    own, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    backend = "gloo"
    if device().type == "cuda":
        if device().index >= (count := torch.cuda.device_count()):
            raise InputError(f"This machine has more ranks than its {count} GPUs. Launch one for each GPU.")
        # gloo carries what the host knows. Between machines it may need to be told its network interface.
        backend = "cpu:gloo,cuda:nccl" if ranks > 1 and is_one_machine() else "nccl"
        torch.cuda.set_device(device())
    if ranks > 1:
        minutes = os.environ.get("DEEPSPEED_TIMEOUT")
        timeout = timedelta(minutes=int(minutes)) if minutes else None
        store = _loopback_store(own, ranks)
        dist.init_process_group(backend, timeout=timeout, store=store, rank=own, world_size=ranks)
        _share_cores()
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    atexit.register(dist.destroy_process_group)


def leave() -> None:
    atexit.unregister(dist.destroy_process_group)
    dist.destroy_process_group()


@contextmanager
def joined() -> Iterator[None]:
    """Joins. After an error the process leaves at once: NCCL's own exit waits for the other ranks."""
    join()
    try:
        yield
    except BaseException:
        if size() > 1 and "nccl" in dist.get_backend():
            atexit.unregister(dist.destroy_process_group)
            atexit.unregister(_abort_process_group)
            atexit.register(_abort_process_group)
        raise


def _loopback_store(own: int, ranks: int) -> dist.Store | None:
    """For ranks on one machine. torch's own meeting point would listen on every network interface."""
    if not is_one_machine() or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return None
    port = int(os.environ["MASTER_PORT"])
    try:
        listener = socket.create_server((LOOPBACK, port)).detach() if own == 0 else None
    except OSError as error:
        raise InputError(
            f"Cannot open port {port}: {os.strerror(error.errno or 0)}. "
            "Give the launcher another --master_port."
        ) from None
    return dist.TCPStore(LOOPBACK, port, ranks, is_master=own == 0, master_listen_fd=listener)


def _share_cores() -> None:
    """DeepSpeed's launcher leaves every rank with a thread for each core, and they then fight over them."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // local_size(), 1))


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def gpu_has_bf16() -> bool:
    """A GPU before Ampere, such as the T4, only emulates it."""
    return device().type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def total(value: torch.Tensor) -> torch.Tensor:
    return _reduced(value, dist.ReduceOp.SUM)


def largest(number: int) -> int:
    return int(_reduced(torch.tensor(number), dist.ReduceOp.MAX))


def _reduced(value: torch.Tensor, operation: Any) -> torch.Tensor:
    if size() == 1:
        return value
    result = value.to(messenger(None, device()) if value.is_cpu else value.device, copy=True)
    dist.all_reduce(result, operation)
    return result.to(value.device)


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
    dist.broadcast_object_list(outcome, device=messenger(None, device()))
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]
