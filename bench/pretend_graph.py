"""CUDA graphs for the pretend GPU.

A capture notes each operation with its Python values and the places of its tensors, and leaves no result. A
replay runs those notes and none of the caller's code, so whatever a real graph would freeze is frozen.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes


class _Address:
    """`capture` stands for the one that allocated it, whose pool keeps it when the tensor is gone."""

    def __init__(self, storage: torch.UntypedStorage, capture: object = None) -> None:
        # Python's collector would clear a weak reference of its own while torch still holds the storage.
        self._reference, self.capture = StorageWeakRef(storage), capture

    def storage(self) -> torch.UntypedStorage | None:
        return torch.UntypedStorage._new_with_weak_ptr(self._reference.cdata)


@dataclass(frozen=True)
class _Place:
    address: _Address
    dtype: torch.dtype
    geometry: tuple[int, tuple[int, ...], tuple[int, ...]]


class _Note(NamedTuple):
    function: Callable
    arguments: Any
    # For each tensor that it returns, the address that it allocated, if any.
    allocated: list[_Address | None]


@dataclass
class Pool:
    # What each graph allocated, in the order of capture.
    allocations: list[list[_Place]] = field(default_factory=list)
    # What the last replay left at each address, whose tensor may be gone.
    contents: dict[_Address, Any] = field(default_factory=dict)


class Graph:
    capturing: ClassVar["Graph | None"] = None
    # Set by the pretend GPU.
    refuse: ClassVar[Callable[[Exception], None]]
    on_replay: ClassVar[Callable[[], None]]

    def capture_begin(self, pool: Pool | None = None, capture_error_mode: str = "global") -> None:
        if Graph.capturing:
            Graph.refuse(RuntimeError("a capture is under way already"))
        self._pool, self._notes, self._allocated = pool or Pool(), list[_Note](), list[_Place]()
        self._token = object()
        self._before: dict[_Address, Any] = {}
        self._random_state, self._is_spoilt, Graph.capturing = torch.get_rng_state(), False, self

    def capture_end(self) -> None:
        Graph.capturing = None
        with unwatched():
            torch.set_rng_state(self._random_state)
            for address, content in self._before.items():
                if not address.capture and (storage := address.storage()) is not None:
                    storage.copy_(content)
            _poison(self._allocated)
        self._borrowed, self._number = set(self._before), len(self._pool.allocations)
        self._pool.allocations.append(self._allocated)
        del self._before
        if self._is_spoilt:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def spoil(self, cause: str) -> None:
        self._is_spoilt = True
        Graph.refuse(RuntimeError(f"CUDA error: operation not permitted when stream is capturing: {cause}"))

    def run(self, function: Callable, args: tuple, kwargs: dict[str, Any], writes: bool) -> Any:
        """Runs an operation for the shapes of its results, and notes it unless it only made views."""
        arguments = _mapped(Tensor, self._given, (args, kwargs))
        result = function(*args, **kwargs)
        allocated = [*map(self._made, tensors_in(result))]
        if writes or any(allocated):
            self._notes.append(_Note(function, arguments, allocated))
        return result

    def replay(self) -> None:
        pool = self._pool
        Graph.on_replay()
        with unwatched(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            pool.contents = {key: each for key, each in pool.contents.items() if key in self._borrowed}
            # A later capture was free to put its results where this graph works.
            for allocated in pool.allocations[self._number + 1 :]:
                _poison(allocated)
            for function, arguments, allocated in self._notes:
                args, kwargs = _mapped(_Place, self._tensor, arguments)
                results = tensors_in(function(*args, **kwargs))
                for address, result in zip(allocated, results, strict=True):
                    if address:
                        storage, content = address.storage(), result.untyped_storage()
                        pool.contents[address] = content if storage is None else storage.copy_(content)

    def _given(self, tensor: Tensor) -> _Place | Tensor:
        storage = tensor.untyped_storage()
        if not hasattr(storage, "is_pretend") and not hasattr(storage, "is_pinned_memory"):
            # A number on the host becomes an argument of the kernel.
            return tensor.clone()
        if not hasattr(storage, "address"):
            storage.address = _Address(storage)
        if storage.address not in self._before and storage.address.capture is not self._token:
            self._before[storage.address] = None if storage.address.capture else storage.clone()
        return _place(tensor)

    def _made(self, tensor: Tensor) -> _Address | None:
        storage = tensor.untyped_storage()
        if hasattr(storage, "address"):
            return None
        storage.address = _Address(storage, self._token)
        self._allocated.append(_place(tensor))
        return storage.address

    def _tensor(self, place: _Place) -> Tensor:
        storage = place.address.storage()
        if storage is None and (storage := self._pool.contents.get(place.address)) is None:
            Graph.refuse(RuntimeError("CUDA error: a graph uses memory that has been freed"))
        return torch.empty(0, dtype=place.dtype).set_(storage, *place.geometry)


@contextmanager
def unwatched() -> Iterator[None]:
    """Out of the pretend GPU's sight."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def tensors_in(*values: Any) -> list[Tensor]:
    """Every operator passes through here, which torch's `tree_leaves` is too slow for."""
    found = []
    for each in values:
        if isinstance(each, Tensor):
            found += [] if each.is_meta else [each]
        elif isinstance(each, (list, tuple, dict)):
            found += tensors_in(*(each.values() if isinstance(each, dict) else each))
    return found


def _mapped(kind: type, function: Callable, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _mapped(kind, function, each) for name, each in value.items()}
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))([_mapped(kind, function, each) for each in value])
    return function(value) if isinstance(value, kind) else value


def _place(tensor: Tensor) -> _Place:
    geometry = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return _Place(tensor.untyped_storage().address, tensor.dtype, geometry)


def _poison(places: list[_Place]) -> None:
    """All ones is NaN in every float. Indices stay, since the next piece's capture runs on them."""
    for place in places:
        if place.dtype.is_floating_point and (storage := place.address.storage()) is not None:
            storage.fill_(255)
