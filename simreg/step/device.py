"""What a step needs from its device, without waiting for it, and the random state for a replay."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    # All of the host's: what it reports as free leaves out its file cache.
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0


def on_device(device: torch.device) -> AbstractContextManager[object]:
    """Triton and CUDA graphs work on the current GPU, wherever their tensors lie."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN plans anew for each shape, which takes about a second, and trimmed batches have many shapes."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


@contextmanager
def kernels_for(module: nn.Module, derivatives: int) -> Iterator[None]:
    """`derivatives` is 2 for a second derivative, and 1 for a first one in eval mode. Training needs 0."""
    with ExitStack() as stack:
        # The fused attention kernels have no second derivative.
        stack.enter_context(sdpa_kernel(SDPBackend.MATH) if derivatives > 1 else without_cudnn_attention())
        # cuDNN's recurrent kernels have none either, and no first one outside training mode.
        if derivatives and any(isinstance(each, nn.RNNBase) for each in module.modules()):
            # Not by `cudnn.flags`, which raises once the user has set an `fp32_precision`.
            stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        yield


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
