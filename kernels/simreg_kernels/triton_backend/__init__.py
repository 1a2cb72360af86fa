"""The GPU backend: Triton kernels that take all layers at once and need not wait for the host."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
import triton
from torch import Tensor

from simreg_kernels.backends import Options
from simreg_kernels.measures import DOMINANT
from simreg_kernels.peers import Peers
from simreg_kernels.triton_backend.across_ranks import CallAcrossRanks
from simreg_kernels.triton_backend.launch import Call
from simreg_kernels.triton_backend.layout import BATCH_COUNT, StatsViews, sizes_of

_INTERPRETED: bool = triton.knobs.runtime.interpret


def state_sizes(
    zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, options: Options
) -> list[tuple[int, torch.dtype]]:
    return sizes_of(zs, hs, options).state_sizes(options, masked=mask is not None)


def forward(
    zs: Sequence[Tensor], hs: Sequence[Tensor], mask: Tensor | None, options: Options
) -> tuple[Tensor, list[Tensor]]:
    with _launching_on(zs[0].device):
        return Call(zs, hs, options).forward(mask)


def has_lost_digits(
    zs: Sequence[Tensor], hs: Sequence[Tensor], state: Sequence[Tensor], options: Options
) -> Tensor:
    """From the row lengths that `forward` found."""
    sizes = sizes_of(zs, hs, options)
    stats = StatsViews.of(state[0], sizes.slots, sizes.joint)
    sq_norms, count = stats.row_terms[:, :2], stats.scalars[0, 0, BATCH_COUNT.value]
    short = (sq_norms < sq_norms.amax(2, keepdim=True) / DOMINANT**2).sum(2).amax()
    # The slots past the live rows hold zeros, and so count as short.
    return (count <= 2 * DOMINANT) | (short + count / 2 >= sizes.slots)


def forward_across_ranks(
    zs: Sequence[Tensor], hs: Sequence[Tensor], options: Options, peers: Peers
) -> tuple[Tensor, list[Tensor]]:
    with _launching_on(zs[0].device):
        return CallAcrossRanks(zs, hs, options, peers).forward(None)


def backward(
    grad: Tensor,
    zs: Sequence[Tensor],
    hs: Sequence[Tensor],
    mask: Tensor | None,
    state: Sequence[Tensor],
    options: Options,
) -> list[Tensor]:
    with _launching_on(zs[0].device):
        return Call(zs, hs, options).backward(grad, state)


def _launching_on(device: torch.device) -> AbstractContextManager[object]:
    """Triton launches on the current GPU, wherever its arguments lie."""
    if device.type == "cuda":
        return torch.cuda.device(device)
    if not _INTERPRETED:
        raise ValueError(
            f"backend='triton' needs tensors on a GPU, and these are on {device}: use backend='auto', "
            "or start Python with TRITON_INTERPRET=1 to run the kernels slowly on the CPU"
        )
    return nullcontext()
