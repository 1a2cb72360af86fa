"""What decides whether a chunk is replayed, and what makes the replay draw the same dropout masks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class RandomState:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._states = [torch.get_rng_state()]
        if device.type not in ("cpu", "meta"):
            self._states.append(torch.get_device_module(device).get_rng_state(device))

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Go back to this state, then return to the present one so that no later step repeats a mask."""
        present = RandomState(self._device)
        self._apply()
        try:
            yield
        finally:
            present._apply()

    def is_current(self) -> bool:
        return all(map(torch.equal, self._states, RandomState(self._device)._states))

    def _apply(self) -> None:
        torch.set_rng_state(self._states[0])
        for state in self._states[1:]:
            torch.get_device_module(self._device).set_rng_state(state, self._device)


@contextmanager
def graph_size(module: nn.Module, device: torch.device) -> Iterator[Callable[[], int]]:
    """Yields a function for the bytes that the block's graph holds, beyond the module's weights."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated(device)
        yield lambda: torch.cuda.memory_allocated(device) - before
        return

    # Other allocators keep no count, so the tensors are counted as autograd saves them.
    weights = {parameter.untyped_storage()._cdata for parameter in module.parameters()}
    sizes: dict[int, int] = {}

    def pack(tensor: Tensor) -> tuple[Tensor, int]:
        if tensor.layout == torch.strided and (storage := tensor.untyped_storage())._cdata not in weights:
            sizes[storage._cdata] = storage.nbytes()
        return tensor.detach(), tensor._version

    with torch.autograd.graph.saved_tensors_hooks(pack, _unpack):
        yield lambda: sum(sizes.values())


def _unpack(saved: tuple[Tensor, int]) -> Tensor:
    """Hooks switch off autograd's own check of this."""
    tensor, version = saved
    if tensor._version != version:
        raise RuntimeError("A tensor needed for the gradient has been modified by an inplace operation.")
    return tensor
