"""How much memory a pass leaves behind for its backward."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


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
