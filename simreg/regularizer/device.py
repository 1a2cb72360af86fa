"""What a step needs from its device, without ever waiting for it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    # All of the host's: what it reports as free leaves out its file cache.
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0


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
