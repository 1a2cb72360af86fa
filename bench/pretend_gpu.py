"""Runs a script or a module as if this machine had a GPU: python -m bench.pretend_gpu [--t4] -m simreg ...

A tensor "on the GPU" is a CPU tensor whose storage carries a mark, so its values are real. What CUDA refuses
is refused here, and what would make the host wait is noted with the line that caused it. Triton runs in its
interpreter, collectives on gloo, and graphs as `pretend_graph` has them.
It says nothing of time, memory, streams, cuBLAS or NCCL.
"""

import argparse
import os
import runpy
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from bench import interpreter
from bench.pretend_graph import Graph, Pool, tensors_in, unwatched

H100, T4 = (9, 0), (7, 5)
_MEMORY = 16 * 2**30
# The host needs these operators' results, or the size of them.
_READS = {"_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount", "_unique2"}
_READS |= {"unique_dim", "unique_consecutive", "repeat_interleave"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_PRODUCTS = {"mm", "addmm", "addmm_", "bmm"}
LOSS_CALLS = ("forward", "forward_across_ranks", "backward", "has_lost_digits")
_SYNCHRONIZES = "called a synchronizing CUDA operation"
_FROM_PYTHON = {"tensor", "as_tensor", "asarray", "new_tensor"}


@dataclass
class Record:
    # Reads, synchronizations and blocking copies, by where they happened.
    waits: Counter[str] = field(default_factory=Counter)
    # For each optimizer, the waits from each of its steps to the next.
    trainings: list[list[Counter[str]]] = field(default_factory=list)
    # Kept even where the caller caught the error.
    refusals: list[str] = field(default_factory=list)
    launches: Counter[str] = field(default_factory=Counter)
    # The dtypes of the matrix products on the GPU.
    products: set[torch.dtype] = field(default_factory=set)


record = Record()
# For each torch call in progress, whether its result belongs on the GPU, and whether the caller said so.
_calls = [(False, False)]


def _gpu() -> torch.device:
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))


def _storage(tensor: Tensor) -> Any:
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _is_on_gpu(tensor: Tensor) -> bool:
    return hasattr(_storage(tensor), "is_pretend")


def _names_gpu(place: Any) -> bool:
    if isinstance(place, Tensor):
        return _is_on_gpu(place)
    return isinstance(place, int) or torch.device(place).type == "cuda"


def _place() -> str:
    frame: Any = sys._getframe(1)
    while frame.f_back and not frame.f_globals.get("__name__", "").startswith("simreg"):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}"


def _wait(cause: str) -> None:
    if Graph.capturing:
        Graph.capturing.spoil(cause)
    record.waits[f"{_place()} {cause}"] += 1


def _refuse(error: Exception) -> None:
    record.refusals.append(f"{_place()} {error}")
    raise error


def _call(on_gpu: bool, is_stated: bool, function: Callable, *args: Any, **kwargs: Any) -> Any:
    _calls.append((on_gpu, is_stated))
    try:
        return function(*args, **kwargs)
    finally:
        _calls.pop()


def _moved(
    tensor: Tensor, place: Any, dtype: Any = None, non_blocking: bool = False, copy: bool = False, **rest: Any
) -> Tensor:
    to_gpu = _names_gpu(place)
    if isinstance(place, Tensor):
        place, dtype = place.device, place.dtype
    if to_gpu != _is_on_gpu(tensor):
        copy = True
        if tensor.requires_grad and torch.is_grad_enabled():
            tensor = tensor.view_as(tensor)
            tensor.register_hook(lambda gradient: gradient.to("cpu" if to_gpu else _gpu()))
    return _call(to_gpu, True, tensor.to, "cpu" if to_gpu else place, dtype, non_blocking, copy, **rest)


class _PythonSide(TorchFunctionMode):
    """Tells Python that marked tensors are on the GPU, and asks torch for the CPU in its place."""

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            answers = {"device": _gpu(), "is_cuda": True, "is_cpu": False}
            asked = func.__self__.__name__
            return answers[asked] if asked in answers and _is_on_gpu(args[0]) else func(*args)
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return _moved(args[0], name, non_blocking=kwargs.get("non_blocking", False))
        if name in ("to", "type_as"):
            place = args[1] if len(args) > 1 else kwargs.pop("device", None)
            if isinstance(place, str | int | torch.device | Tensor):
                return _moved(args[0], place, *args[2:], **kwargs)
        if name in ("numpy", "__array__", "tolist") and _is_on_gpu(args[0]):
            if name != "tolist" and not kwargs.get("force"):
                _refuse(TypeError("can't convert cuda:0 device type tensor to numpy"))
            return func(_moved(args[0].detach(), "cpu"), **kwargs)
        kwargs.pop("pin_memory", None)
        is_stated = kwargs.get("device") is not None
        on_gpu = _names_gpu(kwargs["device"]) if is_stated else any(map(_is_on_gpu, tensors_in(args, kwargs)))
        if on_gpu and is_stated:
            kwargs["device"] = "cpu"
        result = _call(on_gpu, is_stated, func, *args, **kwargs)
        if name in _FROM_PYTHON and on_gpu != _is_on_gpu(result):
            return _moved(result.detach(), "cuda" if on_gpu else "cpu").requires_grad_(result.requires_grad)
        return result


class _OperatorSide(TorchDispatchMode):
    """Sees the backward pass too. It checks each operator's inputs, and marks its results."""

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "simreg":
            with self, _PythonSide():
                return func.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)
        with torch._C.DisableTorchFunction():
            if _is_composite(func):
                with self:
                    return func.decompose(*args, **kwargs)
            name = func.overloadpacket.__name__
            if not _result_is_on_gpu(name, args, kwargs):
                return func(*args, **kwargs)
            is_half = name in _PRODUCTS and args[0].element_size() == 2
            return _on_gpu(
                partial(_half_product, name) if is_half else func, args, kwargs, func._schema.is_mutable
            )


def _on_gpu(function: Callable, args: tuple, kwargs: dict[str, Any], writes: bool) -> Any:
    graph = Graph.capturing
    result = graph.run(function, args, kwargs, writes) if graph else function(*args, **kwargs)
    for each in tensors_in(result):
        _storage(each).is_pretend = True
    return result


def _half_product(name: str, *args: Any, out: Tensor | None = None, **factors: Any) -> Tensor:
    """As a GPU's, with float32 sums. A CPU's may be very slow, and has no `out_dtype`."""
    operands, dtype = tensors_in(args), args[-1] if isinstance(args[-1], torch.dtype) else args[0].dtype
    if len({each.dtype for each in operands}) > 1 or (out is not None and out.dtype != dtype):
        _refuse(RuntimeError(f"{name} got tensors of several dtypes"))
    product = getattr(torch, name.rstrip("_"))(*(each.float() for each in operands), **factors)
    out = args[0] if name.endswith("_") else out
    return product.to(dtype) if out is None else out.copy_(product)


@cache
def _is_composite(operator: Any) -> bool:
    return operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)


def _result_is_on_gpu(name: str, args: tuple, kwargs: dict[str, Any]) -> bool:
    inputs, (wanted, is_stated) = tensors_in(args, kwargs), _calls[-1]
    if name in ("copy_", "_to_copy") and inputs:
        source = _is_on_gpu(args[1] if name == "copy_" else args[0])
        target = wanted if name == "_to_copy" and is_stated else _is_on_gpu(args[0])
        if source != target and not (kwargs.get("non_blocking") or True in args[2:]):
            _wait("copy to the GPU" if target else "copy to the host")
        elif source != target and Graph.capturing:
            host = (each for each in inputs if not _is_on_gpu(each))
            if not (target and all(hasattr(_storage(each), "is_pinned_memory") for each in host)):
                Graph.capturing.spoil("copy of unpinned memory")
        return target
    if not any(map(_is_on_gpu, inputs)):
        return wanted and (not inputs or name.startswith("new_") or (is_stated and name.endswith("_like")))
    indices = tensors_in(args[1]) if name in _INDEXING else []
    for each in inputs:
        is_scalar = each.ndim == 0 and not (name.endswith("_") and each is args[0])
        if not (_is_on_gpu(each) or is_scalar or name == "set_" or any(each is index for index in indices)):
            _refuse(RuntimeError(f"Expected all tensors to be on the same device, but {name} got cpu too"))
    # One mask and one number make a `masked_fill`. Any other mask must be counted first.
    is_fill = name != "index" and len(indices) == 1 == args[2].numel() and not _is_on_gpu(args[2])
    needs_host = any(index.dtype == torch.bool or not _is_on_gpu(index) for index in indices) and not is_fill
    if needs_host or (name in _READS and "output_size" not in kwargs):
        _wait(name)
    if name in ("mm", "addmm"):
        record.products.add(inputs[0].dtype)
    return wanted or not is_stated


def _around(owner: Any, name: str, wrapper: Callable) -> None:
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _answer_as_cuda(capability: tuple[int, int]) -> None:
    major, minor = capability
    card = SimpleNamespace(major=major, minor=minor, total_memory=_MEMORY, multi_processor_count=8)
    card.name = "A pretend GPU"
    queue = MagicMock(synchronize=lambda *_: _wait("synchronize"), elapsed_time=lambda _: 1.0)
    answers = {
        "is_available": True,
        "device_count": int(os.environ.get("WORLD_SIZE", "1")),
        "current_device": _gpu().index,
        "get_device_capability": capability,
        "get_device_properties": card,
        "get_device_name": card.name,
        "mem_get_info": (_MEMORY, _MEMORY),
        "memory_stats": {},
        "stream": nullcontext(),
        **dict.fromkeys(["current_stream", "default_stream"], queue),
        **dict.fromkeys(["memory_allocated", "memory_reserved"], 0),
        **dict.fromkeys(["max_memory_allocated", "max_memory_reserved"], 0),
        **dict.fromkeys(["set_device", "manual_seed", "manual_seed_all", "reset_peak_memory_stats"]),
    }
    vars(torch.cuda).update(
        {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()},
        **{name: type(name, (), {"__new__": lambda *_, **__: queue}) for name in ("Stream", "Event")},
        is_bf16_supported=lambda including_emulation=True: including_emulation or major >= 8,
        synchronize=queue.synchronize,
        CUDAGraph=Graph,
        graph_pool_handle=Pool,
        is_current_stream_capturing=lambda: Graph.capturing is not None,
        empty_cache=lambda: Graph.capturing and Graph.capturing.spoil("empty_cache"),
        device=nullcontext,
        nvtx=MagicMock(),
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
    )
    for name in ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype"):
        _around(torch, name, lambda run, *args: run(*("cpu" if each == "cuda" else each for each in args)))
    Tensor.pin_memory, Tensor.record_stream = _pinned, lambda *_: None
    torch._C._cuda_endAllocateToPool = lambda device, pool: None
    Graph.refuse, Graph.on_replay = _refuse, lambda: record.launches.update(["replay"])


def _pinned(tensor: Tensor) -> Tensor:
    _storage(copy := tensor.clone()).is_pinned_memory = True
    return copy


def _join_on_gloo(join: Callable, backend: str, **options: Any) -> None:
    """NCCL carries no tensor of the host's."""
    join("gloo", **options)
    dist.get_backend = lambda group=None: backend
    dist.get_backend_config = lambda group=None: backend if ":" in backend else f"cuda:{backend}"

    def checked(run: Callable, *args: Any, **kwargs: Any) -> Any:
        if Graph.capturing:
            Graph.capturing.spoil("a collective, which has never been tried in a capture")
        if "cpu:" not in backend and not all(each.is_cuda for each in tensors_in(args, kwargs)):
            _refuse(RuntimeError("No backend type associated with device type cpu"))
        return run(*args, **kwargs)

    for name in ("all_reduce", "all_gather", "broadcast"):
        _around(dist, name, checked)


def _launch(run: Callable, kernel: Any, *args: Any, **kwargs: Any) -> Any:
    with unwatched():
        if not all(map(_is_on_gpu, tensors_in(args, kwargs))):
            _refuse(ValueError(f"The Triton kernel {kernel.fn.__name__} got a cpu tensor"))
        record.launches[kernel.fn.__name__] += 1
        return _on_gpu(partial(run, kernel), args, kwargs, writes=True)


def _put_twins_in(of_encoder: bool) -> None:
    """Each runs as one launch, which a graph can hold."""
    from simreg_kernels import torch_backend, triton_backend
    from simreg_kernels.encoder import fused, twins

    def launch(twin: Callable, *args: Any) -> Any:
        with unwatched():
            record.launches[twin.__name__] += 1
            return _on_gpu(twin, args, {}, writes=True)

    layers = fused.__all__ if of_encoder else ()
    for own, other, names in ((fused, twins, layers), (triton_backend, torch_backend, LOSS_CALLS)):
        vars(own).update({name: partial(launch, getattr(other, name)) for name in names})


def _backward(run: Callable, *args: Any, **kwargs: Any) -> Any:
    with _PythonSide():
        return run(*args, **kwargs)


def _grouped(run: Callable, lists: Any, *args: Any) -> Any:
    """torch's optimizers sort tensors by their real device."""
    with torch._C.DisableTorchFunction():
        on_gpu = any(map(_is_on_gpu, tensors_in(lists[0])))
    return {(_gpu() if on_gpu else place, dtype): each for (place, dtype), each in run(lists, *args).items()}


def _note_step(optimizer: Any, *_: Any) -> None:
    if hasattr(optimizer, "pretend_steps"):
        optimizer.pretend_steps.append(record.waits - optimizer.pretend_waits)
    else:
        optimizer.pretend_steps = []
        record.trainings.append(optimizer.pretend_steps)
    optimizer.pretend_waits = record.waits.copy()


@contextmanager
def pretending(capability: tuple[int, int] = H100, twins: bool | str = False) -> Iterator[Record]:
    """Once in a process, which stays patched afterwards. Twins are quicker: True has all, "loss" some."""
    os.environ["TRITON_INTERPRET"] = "1"
    os.environ["DS_ACCELERATOR"] = "cuda"
    import triton.runtime.interpreter

    _answer_as_cuda(capability)
    _around(dist, "init_process_group", _join_on_gloo)
    _around(torch.autograd, "_engine_run_backward", _backward)
    _around(torch._C, "_group_tensors_by_device_and_dtype", _grouped)
    triton.runtime.driver.set_active(MagicMock())
    register_optimizer_step_post_hook(_note_step)
    if "deepspeed" in sys.modules:
        from deepspeed.accelerator import cuda_accelerator, set_accelerator

        set_accelerator(cuda_accelerator.CUDA_Accelerator())
    if twins:
        _put_twins_in(of_encoder=twins != "loss")
    with interpreter.quickened(), interpreter.large_blocks():
        _around(triton.runtime.interpreter.GridExecutor, "__call__", _launch)
        with _PythonSide(), _OperatorSide():
            yield record


@contextmanager
def watching() -> Iterator[Record]:
    """The waits of a real GPU, as torch reports them, in the same form."""
    record.trainings.clear()
    with warnings.catch_warnings(), register_optimizer_step_post_hook(_note_step):
        warnings.filterwarnings("always", _SYNCHRONIZES)
        warnings.showwarning = lambda text, *_, **__: _wait("wait") if _SYNCHRONIZES in str(text) else None
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield record
        finally:
            torch.cuda.set_sync_debug_mode("default")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.pretend_gpu", description=__doc__)
    parser.add_argument("--t4", action="store_true", help="a GPU from before Ampere")
    parser.add_argument("--twins", action="store_true", help="the kernels' twins in torch stand in for them")
    parser.add_argument("--local_rank", help="from the DeepSpeed launcher")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="and its arguments")
    arguments = parser.parse_args()
    sys.argv = arguments.program
    try:
        with pretending(T4 if arguments.t4 else H100, arguments.twins):
            (runpy.run_module if arguments.is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    finally:
        for steps in filter(None, record.trainings):
            print("waits in each step:", *(each.total() for each in steps), file=sys.stderr)
        for place, count in record.waits.most_common(10):
            print(f"{count:7,} waits at {place}", file=sys.stderr)
        replays = record.launches.pop("replay", 0)
        print(f"{record.launches.total():,} Triton launches, {replays:,} graphs replayed", file=sys.stderr)
        if record.refusals:
            sys.exit("A GPU would refuse:\n" + "\n".join(record.refusals))


if __name__ == "__main__":
    main()
